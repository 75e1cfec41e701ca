//! Makes the demo's base image on this machine, once: Debian, Python, a CPU build of vLLM and, if
//! asked, SGLang. A panel has the tiny engine in their place.

use std::path::Path;
use std::process::Stdio;

use anyhow::Context;
use scrutineer_config::Digest;
use tokio::process::Command;

const PYTHON_IMAGE_SCRIPT: &str = include_str!("../../demo/python-image.sh");
const VLLM_IMAGE_SCRIPT: &str = include_str!("../../demo/vllm-image.sh");
const VLLM_REQUIREMENTS: &str = include_str!("../../demo/requirements.txt");
const SGLANG_IMAGE_SCRIPT: &str = include_str!("../../demo/sglang-image.sh");
const SGLANG_REQUIREMENTS: &str = include_str!("../../demo/sglang-requirements.txt");
const TINY_IMAGE_SCRIPT: &str = include_str!("../../demo/tiny-image.sh");

const NEEDS_DOCKER: &str = "The demo needs Docker: install and start it, make sure that `docker \
    info` works for this user, and run the demo again.";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Engine {
    Vllm,
    Sglang,
}

/// The address of the daemon that the `docker` command uses, which may come from a context.
pub(super) async fn docker_host() -> anyhow::Result<String> {
    let version = docker(&["info", "--format={{.ServerVersion}}"]).await;
    let is_up = version.is_some_and(|version| !version.is_empty());
    anyhow::ensure!(is_up, NEEDS_DOCKER);

    let host = docker(&["context", "inspect", "--format={{.Endpoints.docker.Host}}"]).await;
    let host = host.context(NEEDS_DOCKER)?;
    anyhow::ensure!(
        cfg!(target_arch = "x86_64"),
        "The demo's engine is built for x86-64 Linux only."
    );
    Ok(host)
}

/// The image's id. Tags hold a hash of the recipe, so a changed recipe makes a new image.
pub(super) async fn base_image(engine: Engine) -> anyhow::Result<String> {
    // Each image is built on the one before, so its recipe includes that one's.
    let recipe = [
        PYTHON_IMAGE_SCRIPT,
        VLLM_IMAGE_SCRIPT,
        VLLM_REQUIREMENTS,
        SGLANG_IMAGE_SCRIPT,
        SGLANG_REQUIREMENTS,
    ];
    let python = tag("scrutineer-python", &recipe[..1]);
    let vllm = tag("scrutineer-demo-vllm", &recipe[..3]);
    let sglang = tag("scrutineer-demo-sglang", &recipe);

    if image_id(&vllm).await.is_none() {
        tracing::info!(
            "making vLLM's image; this happens once, downloads 3 GB and takes about five minutes"
        );
        run_script(PYTHON_IMAGE_SCRIPT, &[&python]).await?;
        install(VLLM_IMAGE_SCRIPT, &python, VLLM_REQUIREMENTS, &vllm).await?;
    }
    if engine == Engine::Sglang && image_id(&sglang).await.is_none() {
        tracing::info!("adding SGLang to that image, whose torch it shares; this happens once");
        install(SGLANG_IMAGE_SCRIPT, &vllm, SGLANG_REQUIREMENTS, &sglang).await?;
    }

    let wanted = match engine {
        Engine::Vllm => vllm,
        Engine::Sglang => sglang,
    };
    image_id(&wanted)
        .await
        .context("the engine's image was not made")
}

/// The id of the image that `folder` makes. `recipe` is the text of its files.
pub(super) async fn tiny_image(folder: &Path, recipe: &str) -> anyhow::Result<String> {
    let python = tag("scrutineer-python", &[PYTHON_IMAGE_SCRIPT]);
    let tiny = tag("scrutineer-demo-tiny", &[PYTHON_IMAGE_SCRIPT, recipe]);
    if image_id(&tiny).await.is_none() {
        tracing::info!("making the tiny engine's image; this happens once");
        run_script(PYTHON_IMAGE_SCRIPT, &[&python]).await?;
    }

    let folder = folder.to_string_lossy();
    run_script(TINY_IMAGE_SCRIPT, &[&folder, &python, &tiny]).await?;
    image_id(&tiny)
        .await
        .context("the engine's image was not made")
}

fn tag(name: &str, recipe: &[&str]) -> String {
    format!("{name}:{:.12}", Digest::of(recipe.concat()).hex())
}

async fn install(script: &str, base: &str, requirements: &str, tag: &str) -> anyhow::Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, requirements)?;
    run_script(script, &[base, &file.path().to_string_lossy(), tag]).await
}

async fn image_id(tag: &str) -> Option<String> {
    docker(&["image", "inspect", "--format={{.Id}}", tag]).await
}

/// What the command printed, if it succeeded.
async fn docker(arguments: &[&str]) -> Option<String> {
    let output = Command::new("docker").args(arguments).output().await.ok()?;
    output
        .status
        .success()
        .then(|| String::from_utf8_lossy(&output.stdout).trim().into())
}

async fn run_script(script: &str, arguments: &[&str]) -> anyhow::Result<()> {
    // Standard output is kept for the demo's result.
    let mut bash = Command::new("bash");
    bash.args(["-c", script, "image-script"])
        .args(arguments)
        .stdin(Stdio::null())
        .stdout(std::io::stderr());
    let status = bash.status().await.context("cannot run bash")?;
    anyhow::ensure!(
        status.success(),
        "cannot make the engine's image; the lines above say why"
    );
    Ok(())
}
