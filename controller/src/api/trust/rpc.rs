//! Each call of `berth.v1.Trust`: who may make it, and where it is answered.

use berth_client::trust;
use berth_proto::v1;
use berth_proto::v1::trust_client::TrustClient;
use berth_proto::v1::trust_server::Trust;
use tonic::metadata::MetadataValue;
use tonic::{Request, Response};

use super::parse::{parse_identity, parse_role};
use super::tokens;
use crate::api::auth::caller::{self, Caller, ON_BEHALF_OF};
use crate::api::service::{Route, RpcResult, Service, lead_or_forward};
use crate::query::page_size;
use crate::raft::Lane;

#[tonic::async_trait]
impl Trust for Service {
    async fn join(&self, request: Request<v1::JoinRequest>) -> RpcResult<v1::Grant> {
        // Check the token here, so that a caller without one never reaches the leader or holds up edits of the
        // registry.
        self.controller.catch_up().await?;
        tokens::live_token(&self.controller.registry().signing, &trust::digest(&request.get_ref().secret))?;
        let forwarded = caller::require_controller(&request).is_ok() && request.metadata().contains_key(ON_BEHALF_OF);
        match self.route(forwarded).await? {
            Route::Here(_) => self.join_by_token(request.into_inner()).await.map(Response::new),
            Route::There(leader) => {
                let mut client = TrustClient::new(self.controller.peers.channel(&leader.address, Lane::Forwarding)?);
                let mut onward = Request::new(request.into_inner());
                onward.metadata_mut().insert(ON_BEHALF_OF, MetadataValue::from_static("nobody"));
                let reply = self.controller.unless_deposed(&leader, client.join(onward)).await?;
                Ok(Response::new(reply.into_inner()))
            }
        }
    }

    async fn renew(&self, request: Request<v1::RenewRequest>) -> RpcResult<v1::Grant> {
        self.renew_for(caller::leaf(&request)?, request.get_ref()).await.map(Response::new)
    }

    async fn vouch(&self, request: Request<v1::VouchRequest>) -> RpcResult<v1::Grant> {
        self.vouch_for(caller::leaf(&request)?, request.get_ref()).await.map(Response::new)
    }

    async fn create_token(&self, request: Request<v1::CreateTokenRequest>) -> RpcResult<v1::Token> {
        let (caller, request) = (Caller::operator(&request)?, request.into_inner());
        lead_or_forward!(self, caller, TrustClient.create_token(request));
        self.add_token(&caller, request).await.map(Response::new)
    }

    async fn revoke_token(&self, request: Request<v1::RevokeTokenRequest>) -> RpcResult<v1::TrustStatus> {
        let (caller, request) = (Caller::operator(&request)?, request.into_inner());
        lead_or_forward!(self, caller, TrustClient.revoke_token(request));
        self.remove_token(&caller, &request.id).await?;
        self.trust_status().await.map(Response::new)
    }

    async fn revoke(&self, request: Request<v1::RevokeRequest>) -> RpcResult<v1::TrustStatus> {
        let (caller, request) = (Caller::operator(&request)?, request.into_inner());
        lead_or_forward!(self, caller, TrustClient.revoke(request));
        self.revoke_by_order(&caller, parse_identity(parse_role(&request.role)?, &request.name)?).await?;
        self.trust_status().await.map(Response::new)
    }

    async fn entrust(&self, request: Request<v1::EntrustRequest>) -> RpcResult<v1::TrustStatus> {
        let (caller, request) = (Caller::operator(&request)?, request.into_inner());
        lead_or_forward!(self, caller, TrustClient.entrust(request));
        self.take_authority(&caller, request).await?;
        self.trust_status().await.map(Response::new)
    }

    async fn finish_rotation(&self, request: Request<v1::FinishRotationRequest>) -> RpcResult<v1::TrustStatus> {
        let (caller, request) = (Caller::operator(&request)?, request.into_inner());
        lead_or_forward!(self, caller, TrustClient.finish_rotation(request));
        self.retire_previous(&caller, request.force).await?;
        self.trust_status().await.map(Response::new)
    }

    async fn get_trust(&self, request: Request<v1::GetTrustRequest>) -> RpcResult<v1::TrustStatus> {
        Caller::operator(&request)?;
        self.controller.catch_up().await?;
        self.trust_status().await.map(Response::new)
    }

    async fn list_actions(&self, request: Request<v1::ListActionsRequest>) -> RpcResult<v1::ListActionsResponse> {
        Caller::operator(&request)?;
        self.controller.catch_up().await?;
        let v1::ListActionsRequest { before, page_size: asked } = request.into_inner();
        let before = if before == 0 { u64::MAX } else { before };
        let actions = self
            .controller
            .read(move |committed, tables| committed.state.registry.actions(tables, before, page_size(asked)));
        Ok(Response::new(v1::ListActionsResponse { actions: actions.await? }))
    }
}
