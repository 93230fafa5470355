//! `berth cert`

mod authority;
mod cluster;
mod join;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use berth_client::trust::{CaBundle, JoinToken, PrivateKey};
use berth_client::{Address, Identity, Role};
use clap::{Args, Subcommand, value_parser};
use serde_json::{Value, json};

pub use authority::{Authority, CA_CERT, CA_DAYS, Pair};
pub use cluster::{ROTATE_AFTER_REMOVAL, warn_of_former_member};
pub use join::{TOKEN_VARIABLE, has_used, join};

use crate::args::Global;
use crate::client_file::{self, ClientFile};
use crate::failure::{Context, Failure, Result};
use crate::files::{self, PUBLIC, SETTINGS_MIB};
use crate::render::{Report, facts, joined, optional, shell_word};
use crate::terminal;

const DEFAULT_FOLDER: &str = "certs";

const ISSUE_HELP: &str = "\
It writes ROLE-NAME.pem and ROLE-NAME.key, and overwrites nothing.

Examples:
  berth cert issue --role controller --name ctl1 --host ctl1.example.org --host 10.0.0.1
  berth cert issue --role agent --name gpu01 --out gpu01
  berth cert issue --role operator --name ana --controllers ctl1:7400,ctl2:7400,ctl3:7400";

#[derive(Subcommand)]
pub enum CertCommand {
    /// Make the cluster's certificate authority, which lasts ten years, or take one from the site's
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
        #[arg(long, value_parser = lasting_role)]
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
    /// Trade a token for a certificate, a key and a client file
    #[command(after_help = "Example:\n  berth cert join TOKEN")]
    Join {
        /// From `berth token`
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
    /// Void a holder's certificates
    Revoke(cluster::RevokeArgs),
    /// Move the cluster to a new CA, with no outage
    Rotate(cluster::RotateArgs),
    /// Show the CAs, the holders and the revocations
    #[command(after_help = "Example:\n  berth cert status --json")]
    Status,
}

#[derive(Args)]
pub struct IssueArgs {
    /// controller, agent, login, operator or user
    #[arg(long, value_parser = lasting_role)]
    role: Role,
    /// The controller's or node's name, or the Unix user whose jobs these will be
    #[arg(long)]
    name: String,
    /// The CA's folder
    #[arg(long, value_name = "DIR", default_value = DEFAULT_FOLDER)]
    dir: PathBuf,
    /// Write here, with a copy of ca.pem [default: the CA's folder]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// A further name or address at which stock gRPC clients dial this controller
    #[arg(long, value_delimiter = ',')]
    host: Vec<String>,
    /// How long it is valid
    #[arg(long, default_value_t = 365, value_parser = value_parser!(u16).range(1..=i64::from(CA_DAYS)))]
    days: u16,
    /// For a user or operator: also write a client file, ROLE-NAME.toml, that names these controllers
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',')]
    controllers: Vec<Address>,
}

fn lasting_role(text: &str) -> Result<Role, String> {
    match text.parse()? {
        Role::Job => Err("a job's certificate comes from its agent".into()),
        role => Ok(role),
    }
}

pub async fn cert(global: &Global, command: CertCommand) -> Result<ExitCode> {
    match command {
        CertCommand::Init { dir, from_cert, from_key } => {
            match from_cert.zip(from_key) {
                Some((cert, key)) => Authority::import(&Pair { cert, key }, &dir),
                None => Authority::create(&dir),
            }?;
            terminal::print(global, &Founded(dir))
        }
        CertCommand::Issue(args) => terminal::print(global, &issue(args)?),
        CertCommand::Request { role, name, host, out } => {
            let (holder, key) = (Identity { role, name }, PrivateKey::generate());
            let request = key.signing_request(&holder, &host).map_err(Failure::usage)?;
            let pair = Pair { cert: out.join(authority::file_name(&holder, "csr")), ..Pair::of(&holder, &out) };
            pair.write(&request, &key.pem())?;
            terminal::print(global, &Written(vec![("request", pair.cert), ("key", pair.key)]))
        }
        CertCommand::Join { token, name, host, out } => {
            let token: JoinToken = token.parse().malformed("the token")?;
            let out = out
                .or_else(files::config_folder)
                .ok_or_else(|| Failure::usage("you have no home folder: give --out"))?;
            let config = out.join(client_file::NAME);
            if !join::has_expired(&out) {
                authority::refuse_to_replace(&config)?;
            }
            if out.join(CA_CERT).exists() && !out.join(join::KEY).exists() {
                authority::refuse_to_replace(&out.join(CA_CERT))?;
            }
            let ClientFile { ca, cert, key, .. } = join(&token, name, host, &out, global.timeout).await?;
            terminal::print(global, &Written(vec![("config", config), ("ca", ca), ("cert", cert), ("key", key)]))
        }
        CertCommand::Entrust(args) => cluster::entrust(global, args).await,
        CertCommand::Renew => cluster::renew(global).await,
        CertCommand::Revoke(args) => cluster::revoke(global, args).await,
        CertCommand::Rotate(args) => cluster::rotate(global, args).await,
        CertCommand::Status => cluster::status(global).await,
    }
}

struct Written(Vec<(&'static str, PathBuf)>);

impl Report for Written {
    fn json(&self) -> Value {
        self.0.iter().map(|(what, path)| (*what, path.to_string_lossy())).collect()
    }

    fn text(&self) -> String {
        facts(self.0.iter().map(|(what, path)| (*what, path.display().to_string())))
    }
}

fn issue(IssueArgs { role, name, dir, out, host, days, controllers }: IssueArgs) -> Result<Issued> {
    if role != Role::Controller && !host.is_empty() {
        return Err(Failure::usage("--host is for a controller, since no other role is dialled"));
    }
    if role.is_machine() && !controllers.is_empty() {
        return Err(Failure::usage("--controllers writes a client file, which is for a user or an operator"));
    }
    let (authority, holder, out) = (Authority::open(&dir)?, Identity { role, name }, out.unwrap_or(dir));
    let ca = out.join(CA_CERT);
    let anchor = authority.signer.ca();
    let has_it = |bundle: CaBundle| bundle.certificates().iter().any(|found| found.public_key == anchor.public_key);
    if ca.exists() && !CaBundle::from_pem(files::read_text(&ca, SETTINGS_MIB)?.as_bytes()).is_ok_and(has_it) {
        return Err(Failure::failed(format_args!("{} is another CA's certificate; give another --out", ca.display())));
    }
    let client_file = (!controllers.is_empty()).then(|| out.join(authority::file_name(&holder, "toml")));
    client_file.as_deref().map(authority::refuse_to_replace).transpose()?;

    let pair = authority.issue(&holder, &host, days, &out)?;
    if anchor.expires < berth_client::trust::now() + berth_ledger::Span::from_days(days.into()) {
        terminal::warn(format_args!(
            "it ends early, with its CA, at {}; see `berth cert rotate --help`",
            anchor.expires
        ));
    }
    if !ca.exists() {
        files::create(&ca, &anchor.pem(), PUBLIC)?;
    }
    if let Some(path) = &client_file {
        let Pair { cert, key } = Pair::of(&holder, Path::new(""));
        files::create(path, &ClientFile { controllers, ca: CA_CERT.into(), cert, key }.to_toml()?, PUBLIC)?;
    }
    Ok(Issued { holder, ca, pair, client_file })
}

struct Founded(PathBuf);

impl Report for Founded {
    fn json(&self) -> Value {
        let Pair { cert, key } = Pair::of_authority(&self.0);
        json!({"ca": cert.to_string_lossy(), "key": key.to_string_lossy()})
    }

    fn text(&self) -> String {
        let Pair { cert, key } = Pair::of_authority(&self.0);
        let holders = ["controller --name ctl1", "operator --name ana --controllers ctl1:7400"];
        let issue = |holder| format!("  berth cert issue --dir {} --role {holder}\n", shell_word(&self.0));
        facts([("CA", cert.display().to_string()), ("Key", key.display().to_string())])
            + "\nWhoever has that key can act as anyone in the cluster, so keep it off the nodes.\n"
            + "Next, make a certificate for the first controller and for yourself:\n"
            + &joined(holders.map(issue), "")
            + "Once the group is formed, `berth cert entrust` lets nodes join by token.\n"
    }
}

struct Issued {
    holder: Identity,
    ca: PathBuf,
    pair: Pair,
    client_file: Option<PathBuf>,
}

impl Report for Issued {
    fn json(&self) -> Value {
        json!({
            "role": self.holder.role.as_str(),
            "name": self.holder.name,
            "ca": self.ca.to_string_lossy(),
            "cert": self.pair.cert.to_string_lossy(),
            "key": self.pair.key.to_string_lossy(),
            "config": self.client_file.as_ref().map(|path| path.to_string_lossy()),
        })
    }

    fn text(&self) -> String {
        let [ca, cert, key] = [&self.ca, &self.pair.cert, &self.pair.key].map(|path| shell_word(path));
        let flags = format!("--ca {ca} --cert {cert} --key {key}");
        let client_file = self.client_file.as_deref().map(shell_word);
        let next = match (self.holder.role, &client_file) {
            (Role::Controller, _) => format!(
                "Start the controller with these flags or settings, and have an operator run `berth cluster init`:\n  \
                 berth controller {flags}"
            ),
            (Role::Agent, _) => format!("Start the node's agent:\n  berth agent --controllers HOST:PORT,... {flags}"),
            (Role::Login, _) => format!("Start it:\n  berth login-node --controllers HOST:PORT,... {flags}"),
            (_, Some(file)) => format!(
                "Give the client file by --config or BERTH_CONFIG, or move all four to ~/.config/berth/ and rename it \
                 client.toml:\n  berth --config {file} cluster status"
            ),
            (_, None) => "Name them as ca, cert and key in ~/.config/berth/client.toml, beside \
                          controllers = [\"HOST:PORT\"]."
                .to_owned(),
        };
        let written = facts([("CA", ca), ("Certificate", cert), ("Key", key), ("Client file", optional(client_file))]);
        format!("{written}\n{next}\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_users_folder_works_wherever_it_is_moved() {
        let folder = tempfile::tempdir().unwrap();
        let [dir, out, moved] = ["ca", "out", "moved"].map(|name| folder.path().join(name));
        Authority::create(&dir).unwrap();
        let (name, controllers) = ("ana".to_owned(), vec!["ctl1:7400".parse().unwrap()]);
        issue(IssueArgs { role: Role::User, name, dir, out: Some(out.clone()), host: vec![], days: 1, controllers })
            .unwrap();

        std::fs::rename(out, &moved).unwrap();
        let file = ClientFile::read(&moved.join("user-ana.toml")).unwrap();
        assert_eq!(file.credentials().unwrap().identity().name, "ana");
        assert!(!moved.join("ca.key").exists());
    }
}
