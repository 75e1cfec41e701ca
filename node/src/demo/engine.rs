//! Makes the demo's base image on this machine, once: Debian, Python and a CPU build of vLLM.

use std::path::Path;
use std::process::Stdio;

use anyhow::Context;
use scrutineer_config::Digest;
use scrutineer_evaluator::{Evaluator, Settings};
use tokio::process::Command;

const PYTHON_IMAGE_SCRIPT: &str = include_str!("../../demo/python-image.sh");
const VLLM_IMAGE_SCRIPT: &str = include_str!("../../demo/vllm-image.sh");
const REQUIREMENTS: &str = include_str!("../../demo/requirements.txt");

pub(super) async fn require_docker(dir: &Path, cache: &Path) -> anyhow::Result<()> {
    let has_client = Command::new("docker").arg("--version").output().await.is_ok();
    let has_daemon = Evaluator::new(Settings::new(dir.into(), cache.into())).check_docker().await.is_ok();
    anyhow::ensure!(
        has_client && has_daemon,
        "The demo needs Docker: install and start it, make sure that `docker info` works for this user, and run the demo again."
    );
    anyhow::ensure!(cfg!(target_arch = "x86_64"), "The demo's engine is built for x86-64 Linux only.");
    Ok(())
}

/// The image's id. Tags hold a hash of the recipe, so a changed recipe makes a new image.
pub(super) async fn base_image() -> anyhow::Result<String> {
    let tag = |name: &str, recipe: &[&str]| format!("{name}:{:.12}", Digest::of(recipe.concat()).hex());
    let python = tag("scrutineer-python", &[PYTHON_IMAGE_SCRIPT]);
    let vllm = tag("scrutineer-demo-vllm", &[PYTHON_IMAGE_SCRIPT, VLLM_IMAGE_SCRIPT, REQUIREMENTS]);
    if let Some(id) = image_id(&vllm).await? {
        return Ok(id);
    }
    tracing::info!("making the engine's image; this happens once, downloads 3 GB and takes about five minutes");
    let requirements = tempfile::NamedTempFile::new()?;
    std::fs::write(&requirements, REQUIREMENTS)?;
    run_script(PYTHON_IMAGE_SCRIPT, &[&python]).await?;
    run_script(VLLM_IMAGE_SCRIPT, &[&python, &requirements.path().to_string_lossy(), &vllm]).await?;
    image_id(&vllm).await?.context("the engine's image was not made")
}

async fn image_id(tag: &str) -> anyhow::Result<Option<String>> {
    let output = Command::new("docker").args(["image", "inspect", "--format={{.Id}}", tag]).output().await?;
    Ok(output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().into()))
}

async fn run_script(script: &str, arguments: &[&str]) -> anyhow::Result<()> {
    let mut bash = Command::new("bash");
    bash.args(["-c", script, "image-script"]).args(arguments).stdin(Stdio::null()).stdout(std::io::stderr());
    let status = bash.status().await.context("cannot run bash")?;
    anyhow::ensure!(status.success(), "cannot make the engine's image; the lines above say why");
    Ok(())
}
