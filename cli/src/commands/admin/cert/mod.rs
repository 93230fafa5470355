//! `berth cert` makes, renews and revokes certificates.

pub mod cluster;
mod issue;

use std::path::PathBuf;
use std::process::ExitCode;

use berth_cli_common::connection::client_file::{self, ClientFile};
use berth_cli_common::failure::{Context, Failure, Result};
use berth_cli_common::files;
use berth_cli_common::global_flags::GlobalFlags;
use berth_cli_common::text::{joined, shell_quote};
use berth_client::trust::{JoinToken, PrivateKey};
use berth_client::{Identity, Role};
use clap::Subcommand;
use serde_json::{Value, json};

use self::issue::{ISSUE_HELP, IssueArgs, issue, parse_issuable_role};
use crate::certificates::authority::{self, Authority, CA_CERT, DEFAULT_FOLDER, KeyPairFiles};
use crate::certificates::join::{self, TOKEN_VARIABLE, join};
use crate::output::{self, Report, labelled_lines};

#[derive(Subcommand)]
pub enum CertCommand {
    /// Make the cluster's certificate authority, which lasts ten years, or import one that the site's CA has signed
    #[command(
        after_help = "Examples:\n  berth cert init --dir certs\n  berth cert init --from-cert sub-ca.pem --from-key sub-ca.key"
    )]
    Init {
        /// The folder for ca.pem and ca.key
        #[arg(long, value_name = "DIR", default_value = DEFAULT_FOLDER)]
        dir: PathBuf,
        /// The certificate of a CA that the site's own has signed for Berth
        #[arg(long, value_name = "FILE", requires = "from_key")]
        from_cert: Option<PathBuf>,
        /// That CA's key
        #[arg(long, value_name = "FILE", requires = "from_cert")]
        from_key: Option<PathBuf>,
    },
    /// Make a certificate and key for a controller, an agent, an operator or a user
    #[command(after_help = ISSUE_HELP)]
    Issue(IssueArgs),
    /// Make a key, and a signing request for a site's CA that keeps its key to itself
    #[command(after_help = "Example:\n  berth cert request --role agent --name gpu01")]
    Request {
        /// controller, agent, login, operator or user
        #[arg(long, value_parser = parse_issuable_role)]
        role: Role,
        /// The host's name, or the Unix user's
        #[arg(long)]
        name: String,
        /// A further name or address at which stock gRPC clients dial this controller
        #[arg(long, value_delimiter = ',')]
        host: Vec<String>,
        /// The folder for ROLE-NAME.csr and ROLE-NAME.key
        #[arg(long, value_name = "DIR", default_value = ".")]
        out: PathBuf,
    },
    /// Give the controllers the CA's key, so that tokens, renewals and login nodes work
    Entrust(cluster::EntrustArgs),
    /// Exchange a join token for a certificate, a key and a client file
    #[command(after_help = "Example:\n  berth cert join TOKEN")]
    Join {
        /// A token from `berth token`
        #[arg(env = TOKEN_VARIABLE, hide_env_values = true)]
        token: String,
        /// The name to join under [default: the token's, or this host's]
        #[arg(long)]
        name: Option<String>,
        /// A further name or address at which stock gRPC clients dial this controller
        #[arg(long, value_delimiter = ',')]
        host: Vec<String>,
        /// Where to write; a daemon looks in tls/ under its data folder [default: ~/.config/berth]
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
    },
    /// Renew your own certificate now; it also happens by itself, at half of its life
    #[command(after_help = "Example:\n  berth cert renew")]
    Renew,
    /// Revoke all of a holder's certificates
    Revoke(cluster::RevokeArgs),
    /// Move the cluster to a new CA, with no outage
    Rotate(cluster::RotateArgs),
    /// Show the CAs, the holders and the revocations
    #[command(after_help = "Example:\n  berth cert status --json")]
    Status,
}

pub async fn cert(global: &GlobalFlags, command: CertCommand) -> Result<ExitCode> {
    match command {
        CertCommand::Init { dir, from_cert, from_key } => {
            match from_cert.zip(from_key) {
                Some((cert, key)) => Authority::import(&KeyPairFiles { cert, key }, &dir),
                None => Authority::create(&dir),
            }?;
            output::print(global, &CreatedCa(dir))
        }
        CertCommand::Issue(args) => output::print(global, &issue(args)?),
        CertCommand::Request { role, name, host, out } => {
            let holder = Identity { role, name };
            let key = PrivateKey::generate();
            let request = key.signing_request(&holder, &host).map_err(Failure::usage)?;
            let pair = KeyPairFiles {
                cert: out.join(authority::file_name(&holder, "csr")),
                ..KeyPairFiles::of(&holder, &out)
            };
            pair.write(&request, &key.pem())?;
            output::print(global, &WrittenFiles(vec![("request", pair.cert), ("key", pair.key)]))
        }
        CertCommand::Join { token, name, host, out } => {
            let token: JoinToken = token.parse().malformed("the token")?;
            let out = out
                .or_else(files::config_folder)
                .ok_or_else(|| Failure::usage("you have no home folder: give --out"))?;
            let config = out.join(client_file::FILE_NAME);
            if !join::has_expired(&out) {
                authority::refuse_to_replace(&config)?;
            }
            if out.join(CA_CERT).exists() && !out.join(join::KEY).exists() {
                authority::refuse_to_replace(&out.join(CA_CERT))?;
            }
            let ClientFile { ca, cert, key, .. } = join(&token, name, host, &out, global.timeout).await?;
            output::print(global, &WrittenFiles(vec![("config", config), ("ca", ca), ("cert", cert), ("key", key)]))
        }
        CertCommand::Entrust(args) => cluster::entrust(global, args).await,
        CertCommand::Renew => cluster::renew(global).await,
        CertCommand::Revoke(args) => cluster::revoke(global, args).await,
        CertCommand::Rotate(args) => cluster::rotate(global, args).await,
        CertCommand::Status => cluster::status(global).await,
    }
}

struct WrittenFiles(Vec<(&'static str, PathBuf)>);

impl Report for WrittenFiles {
    fn json(&self) -> Value {
        self.0.iter().map(|(what, path)| (*what, path.to_string_lossy())).collect()
    }

    fn text(&self) -> String {
        labelled_lines(self.0.iter().map(|(what, path)| (*what, path.display().to_string())))
    }
}

struct CreatedCa(PathBuf);

impl Report for CreatedCa {
    fn json(&self) -> Value {
        let KeyPairFiles { cert, key } = KeyPairFiles::of_authority(&self.0);
        json!({"ca": cert.to_string_lossy(), "key": key.to_string_lossy()})
    }

    fn text(&self) -> String {
        let KeyPairFiles { cert, key } = KeyPairFiles::of_authority(&self.0);
        let holders = ["controller --name ctl1", "operator --name ana --controllers ctl1:7400"];
        let issue = |holder| format!("  berth cert issue --dir {} --role {holder}\n", shell_quote(&self.0));
        labelled_lines([("CA", cert.display().to_string()), ("Key", key.display().to_string())])
            + "\nWhoever has that key can act as anyone in the cluster, so keep it off the nodes.\n"
            + "Next, make a certificate for the first controller and for yourself:\n"
            + &joined(holders.map(issue), "")
            + "Once the group is formed, `berth cert entrust` lets nodes join by token.\n"
    }
}
