//! The local sockets that hand users and jobs their certificates.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};

use berth_client::Credentials;
use berth_client::trust::{CredentialSource, PrivateKey};
use berth_proto::refusal::Reason;
use berth_proto::v1;
use berth_proto::v1::allocations_client::AllocationsClient;
use nix::libc;
use nix::unistd::User;
use prost::Message;
use tokio::runtime::Runtime;

use crate::harness::LOGIN_SOCKET;
use crate::harness::{Cli, Cluster, CommandOutput, berth_binary, current_user, eventually};
use crate::support::prerequisites::require_root;

#[test]
fn a_user_of_a_login_node_runs_a_job_with_no_file_of_their_own() {
    let mut cluster = Cluster::start_entrusted(1);
    cluster.join_agent(&cluster.token(""), "n1");
    let (_daemon, user) = cluster.login_node();
    let run = |line| {
        let mut command = Cli::in_folder(&user.folder).command(line);
        CommandOutput::new(command.env("BERTH_SOCKET", cluster.path(LOGIN_SOCKET)).output().unwrap())
    };
    assert_eq!(run("run id -un").stdout.trim(), current_user());
    assert_eq!(std::fs::read_dir(&user.folder).unwrap().count(), 0);
    assert!(run("drain n1 --reason mine").stderr.contains("has the role user"));
    assert!(run("cert renew").status == Some(0) && run("token").status == Some(1));

    let (own, _) = Credentials::open(CredentialSource::Socket { path: cluster.path(LOGIN_SOCKET), job: 0 }).unwrap();
    assert!(own.current().leaf.lifetime() <= berth_ledger::Span::from_secs(3601));
}

#[test]
fn a_client_waits_for_a_socket_whose_daemon_is_restarting() {
    let cluster = Cluster::start_entrusted(1);
    let _login = cluster.login_node();
    let (path, real) = (cluster.path("restarting.sock"), cluster.path(LOGIN_SOCKET));
    let dying = UnixListener::bind(&path).unwrap();
    std::thread::scope(|scope| {
        let client =
            scope.spawn(|| Credentials::open(CredentialSource::Socket { path: path.clone(), job: 0 }).map(drop));
        drop((dying.accept().unwrap(), dying));
        std::fs::rename(real, &path).unwrap();
        client.join().unwrap().unwrap();
    });
}

/// Sends raw bytes to the login node's socket, and returns its reply.
fn exchange(cluster: &Cluster, request: &[u8]) -> Vec<u8> {
    let (mut socket, mut reply) = (UnixStream::connect(cluster.path(LOGIN_SOCKET)).unwrap(), Vec::new());
    socket.write_all(request).unwrap();
    socket.shutdown(Shutdown::Write).unwrap();
    // A refusal may leave some of the request unread, which resets the connection after the reply.
    let _ = socket.read_to_end(&mut reply);
    reply
}

/// Asks for a certificate in the name of `ana`, and returns the holder of the one that is granted.
fn holder_when_claiming_to_be_ana(cluster: &Cluster) -> String {
    let request = v1::VouchRequest { user: "ana".into(), public_key: PrivateKey::generate().public_key(), job: 0 };
    let grant = v1::Grant::decode(&exchange(cluster, &request.encode_to_vec())[1..]).unwrap();
    let (_, pem) = x509_parser::pem::parse_x509_pem(grant.certificate.as_bytes()).unwrap();
    berth_client::trust::LeafCertificate::from_der(&pem.contents).unwrap().holder.to_string()
}

#[test]
fn the_kernel_names_the_user_whatever_the_request_says() {
    let cluster = Cluster::start_entrusted(1);
    let _login = cluster.login_node();
    assert_eq!(holder_when_claiming_to_be_ana(&cluster), format!("user {}", current_user()));
    assert!(String::from_utf8_lossy(&exchange(&cluster, &[0; 5000])).contains("4096 bytes"));
    assert!(String::from_utf8_lossy(&exchange(&cluster, &[])).contains("the key"));
}

#[test]
fn a_job_calls_as_its_user_on_its_own_node_and_only_while_it_runs() {
    let (mut cluster, runtime) = (Cluster::start_entrusted(1), Runtime::new().unwrap());
    let token = cluster.token("");
    ["n1", "n2"].into_iter().for_each(|name| cluster.join_agent(&token, name));
    let (_daemon, user) = cluster.login_node();
    assert_eq!(user.ok(&format!("run -w n1 env -u BERTH_CONFIG {} run echo step", berth_binary())), "step\n");
    assert_eq!(user.ok(&format!("run -w n1 env BERTH_CONFIG=/on/a/laptop {} run echo step", berth_binary())), "step\n");

    let job = cluster.start_job("-w n1", "job", 0);
    let open = |node: &str, job| {
        Credentials::open(CredentialSource::Socket { path: cluster.path(node).join("jobs.sock"), job })
    };
    let anothers = cluster.join_person("user", "ana").id("alloc -w n1 --wait");
    for (node, job) in [("n2", job), ("n1", anothers), ("n1", 0)] {
        assert!(open(node, job).err().unwrap().to_string().contains("has no allocation"));
    }
    let _inside = runtime.enter();
    let mut stub = AllocationsClient::new(cluster.dial(0, &open("n1", job).unwrap().0));
    runtime.block_on(stub.list(v1::ListRequest::default())).unwrap();
    cluster.write("job.go", "");
    eventually("its certificate has ended", || {
        runtime.block_on(stub.list(v1::ListRequest::default())).is_err_and(|it| Reason::BadCertificate.matches(&it))
    });
}

mod needs_root {
    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn the_kernel_names_a_caller_who_is_not_the_daemons_user() {
        require_root();
        let cluster = Cluster::start_entrusted(1);
        let _login = cluster.login_node();
        let nobody = User::from_name("nobody").unwrap().unwrap().uid.as_raw();
        let as_nobody = || {
            // SAFETY: it takes no pointer. Unlike libc's wrapper it changes this thread alone, which then ends.
            assert_eq!(unsafe { libc::syscall(libc::SYS_setresuid, nobody, nobody, nobody) }, 0);
            holder_when_claiming_to_be_ana(&cluster)
        };
        assert_eq!(std::thread::scope(|scope| scope.spawn(as_nobody).join().unwrap()), "user nobody");
    }
}
