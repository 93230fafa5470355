use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=berth");
    let files = ["agents", "allocations", "cluster", "fleet", "nested", "request", "terms", "trust"]
        .map(|name| format!("berth/v1/{name}.proto"));
    let descriptors = protox::compile(files, ["."])?;
    let out = std::path::PathBuf::from(std::env::var("OUT_DIR")?);
    std::fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?;
    // Sorted maps encode the same way each time, which the digests of request keys rely on.
    tonic_prost_build::configure()
        .btree_map(".")
        .boxed(".berth.v1.BatchCreateResponse.Result.outcome.allocation")
        .boxed(".berth.v1.CancelOutcome.outcome.cancelled")
        .boxed(".berth.v1.CancelOutcome.KeptReservation.job_inside")
        .compile_fds(descriptors)?;
    Ok(())
}
