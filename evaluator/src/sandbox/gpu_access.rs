//! Finds out whether Docker can give a container GPUs, by starting one that does nothing.

use bollard::models::{ContainerCreateBody, DeviceRequest, HostConfig};
use scrutineer_config::DockerSettings;
use scrutineer_report::Failure;

use super::{Container, Docker, locked_down};

/// What `docker run --gpus` sends.
pub(crate) fn device_request(uuids: &[String]) -> DeviceRequest {
    DeviceRequest {
        device_ids: Some(uuids.into()),
        capabilities: Some(vec![vec!["gpu".into()]]),
        ..Default::default()
    }
}

/// It needs no image of an engine, so it can come before any download.
pub(crate) async fn check_toolkit(
    docker: &Docker,
    settings: &DockerSettings,
    gpus: &[String],
) -> Result<(), Failure> {
    let image = docker.relay_image().await?;
    let Some(why) = refusal(docker, settings, &image, "/relay", gpus).await? else {
        return Ok(());
    };
    let mend = "install the NVIDIA Container Toolkit, \
                run `nvidia-ctk runtime configure --runtime=docker`, and restart Docker";
    Err(Failure::host(format!(
        "Docker cannot give a container a GPU; {mend}: {why}"
    )))
}

/// The toolkit refuses an image whose CUDA is newer than the driver. No miner's code may be in
/// `image`.
pub(crate) async fn check_image(
    docker: &Docker,
    settings: &DockerSettings,
    image: &str,
    gpus: &[String],
) -> Result<(), Failure> {
    let Some(why) = refusal(docker, settings, image, "sh", gpus).await? else {
        return Ok(());
    };
    // If no image at all can have a GPU, this one is not the cause.
    check_toolkit(docker, settings, gpus).await?;
    let mend = "the image may need a newer NVIDIA driver";
    Err(Failure::host(format!(
        "Docker cannot start the campaign's image with a GPU; {mend}: {why}"
    )))
}

/// Why Docker will not start `image` with the GPUs, or `None` if it does. With no arguments and no
/// input, `program` ends at once.
async fn refusal(
    docker: &Docker,
    settings: &DockerSettings,
    image: &str,
    program: &str,
    gpus: &[String],
) -> Result<Option<String>, Failure> {
    let body = ContainerCreateBody {
        image: Some(image.into()),
        entrypoint: Some(vec![program.into()]),
        host_config: Some(HostConfig {
            runtime: settings.runtime.clone(),
            device_requests: Some(vec![device_request(gpus)]),
            ..locked_down()
        }),
        ..Default::default()
    };
    let mut container = Container::create(docker, body).await?;
    let started = container.start().await;
    container.remove().await?;
    Ok(started.err().map(|failure| failure.detail))
}
