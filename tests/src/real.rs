//! The real engines, in the images and campaigns that `scrutineer demo` makes.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use scrutineer_config::{Campaign, NodeFile};
use scrutineer_evaluator::Evaluator;
use serde_json::{Value, json};

use crate::world::{World, tidy};
use crate::{merged, output_of, scrutineer};

/// Writes the demo's files into `dir`, and returns its campaign's terms.
pub fn set_up(engine: &str, dir: &Path) -> Value {
    output_of(
        scrutineer()
            .args(["demo", "--set-up-only", "--engine", engine, "--dir"])
            .arg(dir),
    );
    json!(Campaign::load(&dir.join("campaign.toml")).unwrap())
}

/// A node that is not yet started, whose one round waits for `cohort` patches. It shares the demo's downloads.
pub async fn world(demo: &Path, terms: Value, cohort: usize) -> World {
    let mut world = World::new(false, json!({})).await;
    let own = json!({
        "fees": world.campaign.fees,
        "intake": world.campaign.intake,
        "round": {"cohort": cohort},
    });
    std::fs::write(world.path("campaign.json"), merged(terms, own).to_string()).unwrap();
    std::fs::copy(demo.join("prompts.jsonl"), world.path("prompts.jsonl")).unwrap();
    world.campaign = Campaign::load(&world.path("campaign.json")).unwrap();

    let node = NodeFile::load(&demo.join("node.toml")).unwrap();
    world.change(
        "node.json",
        json!({"cache_dir": node.cache_dir(), "models": {"hub": node.models.hub}}),
    );
    world.patience *= 4;
    world
}

/// A file of the repository's.
pub fn patch(path: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)).unwrap()
}

/// Fetches the demo's model, unless it is cached.
pub async fn model_folder(demo: &Path) -> PathBuf {
    let node = NodeFile::load(&demo.join("node.toml")).unwrap();
    let campaign = Campaign::load(&demo.join("campaign.toml")).unwrap();
    Evaluator::new((&node).into())
        .prepare(&campaign)
        .await
        .unwrap();
    tidy(&node.data_dir);

    let model = campaign.model;
    node.cache_dir().join(format!(
        "model-{}-{}",
        model.repository.replace('/', "--"),
        model.revision
    ))
}

/// What `check` needs in a [`pod`].
pub const POD_FLAGS: [&str; 5] = [
    "--no-docker",
    "--python",
    "/opt/engine/bin/python",
    "--model-dir",
    "/weights",
];

/// Runs `scrutineer` in the folder `work` as on a rented pod: inside the engine's image, with no
/// Docker and no network.
pub fn pod(name: &str, image: &str, work: &Path, model: &Path) -> Command {
    let mut pod = Command::new("docker");
    pod.args([
        "run",
        "--rm",
        "--init",
        "--network=none",
        "--hostname=localhost",
        "--shm-size=1g",
        "--workdir=/work",
    ]);
    pod.arg(format!("--name={name}"));
    pod.arg(format!("--volume={}:/work:ro", work.display()));
    pod.arg(format!("--volume={}:/weights:ro", model.display()));
    // The image has no git, and this machine's programs need this machine's libraries.
    let program = scrutineer().get_program().to_owned();
    for file in with_libraries(&[program.as_ref(), Path::new("/usr/bin/git")]) {
        pod.arg(format!("--volume={0}:{0}:ro", file.display()));
    }
    pod.arg(image).arg(program);
    pod
}

/// The programs, and every shared library that one of them loads.
pub fn with_libraries(programs: &[&Path]) -> BTreeSet<PathBuf> {
    let mut files = BTreeSet::from_iter(programs.iter().map(PathBuf::from));
    for program in programs {
        let listed = output_of(
            Command::new("ldd")
                .arg(program)
                .env_remove("LD_LIBRARY_PATH"),
        );
        files.extend(
            listed
                .split_whitespace()
                .filter(|word| word.starts_with('/'))
                .map(PathBuf::from),
        );
    }
    files
}
