fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    println!("cargo::rerun-if-changed=../proto/berth");
    let descriptors = protox::compile(["peer.proto", "store.proto"], ["proto", "../proto"])?;
    let out = std::path::PathBuf::from(std::env::var("OUT_DIR")?);
    std::fs::write(out.join("descriptors.bin"), protox::prost_reflect::prost::Message::encode_to_vec(&descriptors))?;
    tonic_prost_build::configure()
        .extern_path(".berth.v1", "::berth_proto::v1")
        .btree_map(".")
        .bytes(".berth.store.LogEntry.proposal")
        .compile_fds(descriptors)?;
    // Lets the tests find a prebuilt RocksDB at run time.
    println!("cargo::rerun-if-env-changed=ROCKSDB_LIB_DIR");
    if let Ok(directory) = std::env::var("ROCKSDB_LIB_DIR") {
        println!("cargo::rustc-link-arg=-Wl,-rpath,{directory}");
    }
    Ok(())
}
