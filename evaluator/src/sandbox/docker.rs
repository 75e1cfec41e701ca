//! The connection to Docker, and the sweep of this node's containers.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use bollard::errors::Error;
use bollard::query_parameters::{ListContainersOptions, RemoveContainerOptions};
use scrutineer_config::DockerSettings;
use scrutineer_report::Failure;

use crate::OrHostFault;

pub(crate) const OWNER_LABEL: &str = "scrutineer.node";
pub(super) const ROLE_LABEL: &str = "scrutineer.role";
pub(super) const SLOT_LABEL: &str = "scrutineer.slot";
const CONNECT_LIMIT: Duration = Duration::from_secs(20);
/// Committing a layer of a large image can take minutes.
const REQUEST_LIMIT: Duration = Duration::from_secs(900);

#[derive(Clone)]
pub(crate) struct Docker {
    pub api: bollard::Docker,
    /// Tells this node's containers and images from those of other nodes on the host.
    pub owner: String,
    /// As `docker.registry`.
    pub(super) own_registry: Option<String>,
    pub(super) role: Role,
    /// The number of the slot whose containers this handle makes.
    pub slot: usize,
}

/// What a container is for. Each role, and each slot of engines, can be swept while the others
/// work.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Role {
    /// Reads files out of a base image, or surveys it.
    Assets,
    Build,
    Engine,
    /// Shows that Docker can give a container a GPU.
    Probe,
}

/// Turns Docker's 404 into `None`.
pub(super) fn unless_missing<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(Error::DockerResponseServerError {
            status_code: 404, ..
        }) => Ok(None),
        other => other.map(Some),
    }
}

impl Docker {
    pub async fn connect(settings: &DockerSettings, owner: String) -> Result<Self, Failure> {
        let doing = "reach Docker";
        let api = match settings.host.as_deref() {
            Some(host) => bollard::Docker::connect_with_host(host),
            None => bollard::Docker::connect_with_defaults(),
        };
        let api = api.or_host_fault(doing)?.with_timeout(CONNECT_LIMIT);
        let api = api.negotiate_version().await.or_host_fault(doing)?;

        Ok(Self {
            api: api.with_timeout(REQUEST_LIMIT),
            owner,
            own_registry: settings.registry.clone(),
            role: Role::Engine,
            slot: 0,
        })
    }

    pub fn in_role(&self, role: Role) -> Self {
        Self {
            role,
            ..self.clone()
        }
    }

    pub fn in_slot(&self, slot: usize) -> Self {
        Self {
            slot,
            ..self.clone()
        }
    }

    /// It tries again and again, as Docker gives up on a container that takes over twelve seconds
    /// to die, which a large engine may.
    pub async fn remove_container(&self, id: &str) -> Result<(), Failure> {
        let began = Instant::now();
        loop {
            let options = RemoveContainerOptions {
                force: true,
                v: true,
                link: false,
            };
            let removed = self.api.remove_container(id, Some(options)).await;
            match unless_missing(removed) {
                Err(Error::DockerResponseServerError { .. }) if began.elapsed() < REQUEST_LIMIT => {
                    tokio::time::sleep(Duration::from_millis(500)).await;
                }
                outcome => return outcome.map(drop).or_host_fault("remove a container"),
            }
        }
    }

    /// Removes this node's containers of this role, including those that a killed process left.
    pub async fn remove_containers(&self) -> Result<(), Failure> {
        self.remove_containers_but(|_| false).await
    }

    /// As [`Self::remove_containers`], but for the slots that `spares_slot` names. This handle's
    /// own slot is never spared.
    pub async fn remove_containers_but(
        &self,
        spares_slot: impl Fn(usize) -> bool,
    ) -> Result<(), Failure> {
        let mut filters = self.owner_filter();
        filters
            .entry("label".into())
            .or_default()
            .push(format!("{ROLE_LABEL}={:?}", self.role));
        let options = ListContainersOptions {
            all: true,
            filters: Some(filters),
            ..Default::default()
        };
        let containers = self
            .api
            .list_containers(Some(options))
            .await
            .or_host_fault("list containers")?;

        for container in containers {
            let slot = container
                .labels
                .and_then(|labels| labels.get(SLOT_LABEL)?.parse().ok())
                .unwrap_or(0);
            if slot != self.slot && spares_slot(slot) {
                continue;
            }
            if let Some(id) = container.id {
                self.remove_container(&id).await?;
            }
        }
        Ok(())
    }

    /// Makes Docker list only this node's containers or images.
    pub(super) fn owner_filter(&self) -> HashMap<String, Vec<String>> {
        let label = format!("{OWNER_LABEL}={}", self.owner);
        HashMap::from([("label".to_owned(), vec![label])])
    }
}
