//! Test jobs that check on the node that no GPU is shared. Each locks a file for every GPU that it is given, and
//! records a clash if another job holds that lock.
//!
//! The locks belong to the jobs, so the check does not depend on the agent's own locks.

use std::fs::{self, File};
use std::path::PathBuf;

use berth_proto::v1;

use super::history::{Launch, STATUS_VARIABLE};

const PROLOGUE: &str = r#"
descriptor=3 clash=
IFS=,
for gpu in $BERTH_GPUS; do
    eval "exec $descriptor>>$gpu.lock"
    if flock -n $descriptor; then echo "$gpu" >> locked; else clash="$clash $gpu"; fi
    descriptor=$((descriptor + 1))
done
[ -z "$clash" ] || echo "job $BERTH_JOB_ID on $BERTH_NODE was given$clash, in use by another" >> clashes
echo "$KEY $BERTH_RANK" >> launches
[ -z "$clash" ] || exit 99
"#;

#[derive(Clone, Copy)]
pub enum JobLength {
    Millis(u32),
    /// A long job, which runs until [`LockingJobs::stop_long_jobs`].
    UntilStopped,
    /// A long job that ignores SIGTERM, and so keeps its GPUs until its grace period ends.
    #[cfg(feature = "planted-faults")]
    SlowToDie,
}

pub struct LockingJobs {
    folder: PathBuf,
    /// Long jobs wait for this lock, so they also end if the test's process dies.
    stop_lock: File,
}

impl LockingJobs {
    pub fn in_folder(folder: PathBuf) -> Self {
        fs::create_dir(&folder).unwrap();
        let stop_lock = File::create(folder.join("stop_lock")).unwrap();
        stop_lock.lock().unwrap();
        Self { folder, stop_lock }
    }

    pub fn work(&self, key: &str, length: JobLength, status: u8) -> v1::Work {
        let script = match length {
            JobLength::Millis(millis) => format!("{PROLOGUE}sleep {}", f64::from(millis) / 1000.0),
            JobLength::UntilStopped => format!("{PROLOGUE}flock -s stop_lock true"),
            #[cfg(feature = "planted-faults")]
            JobLength::SlowToDie => format!("trap '' TERM{PROLOGUE}flock -s stop_lock true"),
        };
        v1::Work {
            arguments: vec!["sh".into(), "-c".into(), format!("{script}\nexit ${STATUS_VARIABLE}")],
            environment: [("KEY".into(), key.into()), (STATUS_VARIABLE.into(), status.to_string())].into(),
            directory: self.folder.to_str().unwrap().into(),
            ..Default::default()
        }
    }

    pub fn stop_long_jobs(&self) {
        self.stop_lock.unlock().unwrap();
    }

    fn lines(&self, name: &str) -> Vec<String> {
        fs::read_to_string(self.folder.join(name)).unwrap_or_default().lines().map(String::from).collect()
    }

    pub fn launches(&self) -> Vec<Launch> {
        let launch = |line: &String| {
            let (key, rank) = line.split_once(' ').unwrap();
            Launch { key: key.into(), rank: rank.parse().unwrap() }
        };
        self.lines("launches").iter().map(launch).collect()
    }

    pub fn locks_taken(&self) -> usize {
        self.lines("locked").len()
    }

    /// One line for each task that found a GPU in use.
    pub fn clashes(&self) -> Vec<String> {
        self.lines("clashes")
    }
}
