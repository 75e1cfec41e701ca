//! Unpacks the tiny engine, which the tests share, and makes its image.

use std::path::Path;

use crate::demo::engine;

macro_rules! embedded {
    ($($name:literal),* $(,)?) => {
        [$(($name, include_str!(concat!("../../../../tests/tiny/", $name)))),*]
    };
}

/// Each file's name and text.
const FILES: [(&str, &str); 9] = embedded![
    "Dockerfile",
    "model/generation_config.json",
    "model/tokenizer.json",
    "model/tokenizer_config.json",
    "source/tiny/__init__.py",
    "source/tiny/__main__.py",
    "source/tiny/answers.py",
    "source/tiny/model.py",
    "source/tiny/profiler.py",
];

/// Where the engine is unpacked, and its model, from the nodes' files.
const FOLDER: &str = "tiny";
pub(super) const MODEL_FOLDER: &str = "tiny/model";

pub(super) struct TinyEngine {
    pub image: String,
    pub baseline_commit: String,
}

impl TinyEngine {
    pub async fn make(dir: &Path) -> anyhow::Result<Self> {
        let folder = dir.join(FOLDER);
        std::fs::create_dir_all(folder.join("model"))?;
        std::fs::create_dir_all(folder.join("source/tiny"))?;
        for (name, text) in FILES {
            std::fs::write(folder.join(name), text)?;
        }

        let recipe = FILES.map(|(_, text)| text).concat();
        let image = engine::tiny_image(&folder, &recipe).await?;
        let commit = std::fs::read_to_string(folder.join("commit"))?;
        Ok(Self {
            image,
            baseline_commit: commit.trim().into(),
        })
    }
}
