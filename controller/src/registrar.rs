//! The leader's edits of the registry, one at a time, and the rise of the cluster's version.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use berth_proto::refusal::Reason;
use futures::StreamExt;
use prost::Message;
use tokio::sync::MutexGuard;
use tokio::time::{sleep, timeout};
use tonic::Status;

use crate::controller::Controller;
use crate::raft::Proposal;
use crate::schema::peer::Identity;
use crate::schema::store;
use crate::state::registry::{FIRST_VERSION, Registry, TRUST_VERSION};

const COMMIT_PATIENCE: Duration = Duration::from_secs(5);

/// The registry as it is, which nobody else here edits while this lives.
pub struct Editor<'a> {
    pub registry: Registry,
    controller: &'a Controller,
    _alone: MutexGuard<'a, ()>,
}

impl Editor<'_> {
    /// Returns the log index. An edit that another leader's has overtaken is declined, and the caller tries again.
    pub async fn commit(&mut self, edit: store::Edit) -> Result<u64, Status> {
        let edit = Some(store::Edit { follows: self.registry.general.edits, ..edit });
        let proposal = Proposal(store::Proposal { edit, ..Default::default() }.encode_to_vec().into());
        match timeout(COMMIT_PATIENCE, self.controller.raft.client_write(proposal)).await {
            Ok(Ok(written)) if written.data.is_none() => {
                self.registry = self.controller.replica.registry().borrow().clone();
                Ok(written.log_id.index)
            }
            _ => Err(self.controller.no_leader()),
        }
    }

    /// To the highest that every member, learners too, says that it can follow. One that is away may be any release.
    async fn raise_version(&mut self) -> Result<(), Status> {
        let answers: BTreeMap<_, _> = self.controller.poll_members().collect().await;
        let followed = |answer: &Option<Identity>| answer.as_ref().map_or(FIRST_VERSION, |it| it.follows_version);
        if let Some(version) = answers.values().map(followed).min().filter(|&all| all > self.registry.version()) {
            self.commit(store::Edit { version, ..Default::default() }).await?;
            tracing::info!("every member can follow version {version}, so the cluster has risen to it");
        }
        Ok(())
    }
}

impl Controller {
    /// Also held while a member is added, so that the version cannot rise past it.
    pub async fn lock_registry(&self) -> Result<Editor<'_>, Status> {
        let _alone = self.editing.lock().await;
        self.catch_up().await?;
        let registry = self.replica.registry().borrow().clone();
        Ok(Editor { registry, controller: self, _alone })
    }

    pub async fn edit_trust(&self) -> Result<Editor<'_>, Status> {
        let mut editor = self.lock_registry().await?;
        if editor.registry.version() < TRUST_VERSION {
            editor.raise_version().await?;
        }
        if editor.registry.version() < TRUST_VERSION {
            return Err(Reason::WrongState.because(format!(
                "this needs cluster version {TRUST_VERSION}, which not every member follows yet; see `berth cluster status`"
            )));
        }
        Ok(editor)
    }

    pub async fn keep_raising_version(self: Arc<Self>) {
        loop {
            sleep(Duration::from_secs(1)).await;
            let is_behind = self.replica.registry().borrow().version() < self.tuning.highest_cluster_version;
            if is_behind
                && self.leads_a_majority()
                && let Ok(mut editor) = self.lock_registry().await
            {
                let _ = editor.raise_version().await;
            }
        }
    }
}
