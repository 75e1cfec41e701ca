//! The login for a registry. It is sent to the registry that it belongs to, and to no other.

use bollard::auth::DockerCredentials;
use docker_credential::DockerCredential;

/// `user:password`, for the host of `docker.registry`.
pub const LOGIN_VARIABLE: &str = "SCRUTINEER_REGISTRY_LOGIN";

/// The name under which `docker login` keeps Docker Hub.
const DOCKER_HUB: &str = "https://index.docker.io/v1/";

/// From the variable if `image` lies on the host of `own_registry`, or else from `docker login`.
pub(crate) async fn login_for(
    image: &str,
    own_registry: Option<&str>,
) -> Option<DockerCredentials> {
    let host = host_of(image).to_owned();
    let is_own = own_registry.is_some_and(|own| host_of(&format!("{own}/")) == host);
    let given = std::env::var(LOGIN_VARIABLE).ok().filter(|_| is_own);
    let credential = match given.as_deref().and_then(|login| login.split_once(':')) {
        Some((user, password)) => DockerCredential::UsernamePassword(user.into(), password.into()),
        None => saved_login(host.clone()).await?,
    };

    let mut login = DockerCredentials {
        serveraddress: Some(host),
        ..Default::default()
    };
    match credential {
        DockerCredential::IdentityToken(token) => login.identitytoken = Some(token),
        DockerCredential::UsernamePassword(user, password) => {
            login.username = Some(user);
            login.password = Some(password);
        }
    }
    Some(login)
}

/// What `docker login` has saved for the host. Most hosts have none, and a public image needs none.
async fn saved_login(host: String) -> Option<DockerCredential> {
    // It may run a credential helper, which blocks.
    tokio::task::spawn_blocking(move || docker_credential::get_credential(&host).ok())
        .await
        .ok()?
}

/// By Docker's rule, a first part that could not be a host's name is an account on Docker Hub.
fn host_of(image: &str) -> &str {
    match image.split_once('/') {
        Some(("docker.io" | "index.docker.io", _)) => DOCKER_HUB,
        Some((host, _)) if host.contains(['.', ':']) || host == "localhost" => host,
        _ => DOCKER_HUB,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_images_registry_is_found_by_dockers_rule() {
        assert_eq!(
            host_of("registry.example:5000/team/engine@sha256:00"),
            "registry.example:5000"
        );
        assert_eq!(host_of("localhost/engine"), "localhost");
        assert_eq!(
            host_of("registry.example.evil/registry.example/engine"),
            "registry.example.evil"
        );
        for image in [
            "engine:1.0",
            "team/engine",
            "docker.io/team/engine",
            "registry.example",
        ] {
            assert_eq!(host_of(image), DOCKER_HUB, "{image}");
        }
    }
}
