//! One address at which the chain is served, and the switches that are thrown through it.

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::net::TcpListener;
use tokio::sync::Mutex;
use tokio::task::AbortHandle;

use crate::chain::Chain;
use crate::codec::metadata_error;
use crate::endpoint_state::EndpointState;
use crate::{DevnetError, Switch, rpc, sockets};

/// An address of the dev chain. Dropping it closes the address and its sockets.
pub struct Endpoint {
    address: SocketAddr,
    state: Arc<EndpointState>,
    server: AbortHandle,
}

impl Endpoint {
    pub(crate) async fn serve(
        listen: SocketAddr,
        chain: Arc<Mutex<Chain>>,
    ) -> Result<Self, DevnetError> {
        if !listen.ip().is_loopback() {
            return Err(DevnetError::NotLoopback(listen));
        }
        let listener = TcpListener::bind(listen)
            .await
            .map_err(|error| DevnetError::Listen(listen, error))?;
        let address = listener
            .local_addr()
            .map_err(|error| DevnetError::Listen(listen, error))?;

        let state = Arc::new(EndpointState::new(chain));
        let methods = rpc::methods(state.clone()).map_err(metadata_error)?;
        let server = tokio::spawn(sockets::accept(listener, state.clone(), methods.into()));
        Ok(Self {
            address,
            state,
            server: server.abort_handle(),
        })
    }

    pub fn url(&self) -> String {
        format!("ws://{}", self.address)
    }

    /// The connections and requests so far, refused ones too.
    pub fn requests(&self) -> u64 {
        self.state.requests()
    }

    pub(crate) fn chain(&self) -> Arc<Mutex<Chain>> {
        self.state.chain.clone()
    }

    /// Waits for the switch's block and throws it. A change to the chain's state is final when
    /// this returns.
    pub async fn switch(&self, switch: &Switch) -> Result<(), DevnetError> {
        self.state.switch(switch).await
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.server.abort();
    }
}
