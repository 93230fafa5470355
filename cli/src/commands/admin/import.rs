//! `berth import` turns a slurm.conf into a fleet file and a policy.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use berth_cli_common::failure::{Context, Failure, Result};
use berth_cli_common::files;
use berth_cli_common::global_flags::GlobalFlags;
use berth_cli_common::text::shell_quote;
use berth_formats::slurm::import::{self, Imported, Line, SkippedSetting};
use clap::Args;
use serde_json::{Value, json};

use crate::output::{self, Report, count, table};

const MAX_CONFIG_MIB: u64 = 16;
/// This limit also stops a file that includes itself.
const MAX_FILES: usize = 256;

const AFTER_HELP: &str = "\
It writes fleet.toml, which includes the policy, and policy.toml. It overwrites neither.

Example:
  berth import /etc/slurm/slurm.conf --out site";

#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub struct ImportArgs {
    /// A slurm.conf
    file: PathBuf,
    /// Its gres.conf [default: the one beside it, if there is one]
    #[arg(long, value_name = "FILE")]
    gres: Option<PathBuf>,
    /// The folder to write to
    #[arg(long, value_name = "DIR", default_value = ".")]
    out: PathBuf,
}

pub fn import(global: &GlobalFlags, ImportArgs { file, gres, out }: ImportArgs) -> Result<ExitCode> {
    let mut reader = Reader::default();
    let slurm = reader.read(&file)?;
    let gres = gres.or_else(|| Some(files::beside(&file, "gres.conf")).filter(|beside| beside.exists()));
    let gres = gres.map(|gres| reader.read(&gres)).transpose()?.unwrap_or_default();
    let imported = import::import(&slurm, &gres).malformed("cannot import")?;

    let [fleet, policy] = ["fleet.toml", "policy.toml"].map(|name| out.join(name));
    if let Some(taken) = [&fleet, &policy].into_iter().find(|path| path.exists()) {
        return Err(Failure::failed(format_args!("{} exists; remove it, or give another --out", taken.display())));
    }
    files::make_folder(&out)?;
    files::create(&fleet, &imported.fleet, files::PUBLIC_MODE)?;
    files::create(&policy, &imported.policy, files::PUBLIC_MODE)?;
    output::print(global, &ImportReport { imported, fleet, policy })
}

#[derive(Default)]
struct Reader {
    files_read: usize,
    /// The cluster's name, which replaces `%c` in an include.
    cluster: String,
}

impl Reader {
    fn read(&mut self, path: &Path) -> Result<Vec<Line>> {
        let text = files::read_text(path, MAX_CONFIG_MIB)?;
        let mut all = Vec::new();
        for line in import::parse_lines(&text, &path.to_string_lossy()).map_err(Failure::usage)? {
            if let Some(name) = line.leading_value("ClusterName") {
                self.cluster = name.to_ascii_lowercase();
            }
            let Some(pattern) = line.leading_value("Include") else {
                all.push(line);
                continue;
            };
            let pattern = files::beside(path, pattern.replace("%c", &self.cluster));
            for included in
                expand_pattern(&pattern).malformed(format_args!("{}: {}", line.location, pattern.display()))?
            {
                self.files_read += 1;
                if self.files_read > MAX_FILES {
                    let cause = format!("more than {MAX_FILES} files are included; does one include itself?");
                    return Err(Failure::usage(cause).at(&line.location));
                }
                all.extend(self.read(&included)?);
            }
        }
        Ok(all)
    }
}

/// Lists the files that match `pattern`, whose last part may contain one `*`.
fn expand_pattern(pattern: &Path) -> std::io::Result<Vec<PathBuf>> {
    let Some((start, end)) = pattern.file_name().and_then(|name| name.to_str()?.split_once('*')) else {
        return pattern.metadata().map(|_| vec![pattern.into()]);
    };
    let mut found = Vec::new();
    for entry in files::beside(pattern, ".").read_dir()? {
        let name = entry?.file_name();
        let fits = name.to_str().and_then(|name| name.strip_prefix(start)).is_some_and(|rest| rest.ends_with(end));
        if fits {
            found.push(files::beside(pattern, &name));
        }
    }
    found.sort();
    Ok(found)
}

struct ImportReport {
    imported: Imported,
    fleet: PathBuf,
    policy: PathBuf,
}

impl Report for ImportReport {
    fn json(&self) -> Value {
        let one = |note: &SkippedSetting| json!({ "place": note.location, "setting": note.setting, "why": note.why });
        json!({
            "fleet": self.fleet.to_string_lossy(),
            "policy": self.policy.to_string_lossy(),
            "nodes": self.imported.nodes,
            "left_out": Vec::from_iter(self.imported.skipped.iter().map(one)),
        })
    }

    fn text(&self) -> String {
        let nodes = count(self.imported.nodes as u64, "node");
        let fleet = shell_quote(&self.fleet);
        let policy = shell_quote(&self.policy);
        let rows =
            self.imported.skipped.iter().map(|note| [note.location.clone(), note.setting.clone(), note.why.to_owned()]);
        let left_out = if self.imported.skipped.is_empty() {
            "Every setting was carried over.\n".to_owned()
        } else {
            format!("These were not carried over:\n\n{}", table(["PLACE", "SETTING", "WHY"], rows))
        };
        format!("Wrote {fleet}, with {nodes}, and {policy}. {left_out}")
    }
}
