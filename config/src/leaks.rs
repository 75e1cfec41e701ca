//! Finds what a manifest must not give away: secrets, and the folders of its author's host.
//!
//! A manifest is published and signed into evidence, from where nothing can be removed.

use std::path::Path;

use serde_json::json;

use crate::secrets::{command_holds_secret, comment_holds_secret};
use crate::{Campaign, Engine, document, holds_secret, is_secret_variable, lines, redacted};

impl Campaign {
    /// The keys that hold a token, a password, a signed URL or the address of the held-out pool,
    /// such as `engine.env.HF_TOKEN`.
    pub fn secrets(&self) -> Vec<String> {
        let mut keys = engine_secrets(&self.engine);
        if command_holds_secret(&json!(self.workload.template_args).to_string()) {
            keys.push("workload.template_args".to_owned());
        }

        // What a validator can fetch from the manifest alone, a miner can too. A scheme that the
        // node does not read, such as `s3://`, gives the place away just as well.
        if let Some(held_out) = &self.workload.held_out
            && held_out.pool.contains("://")
        {
            keys.push("workload.held_out.pool".to_owned());
        }

        // Any other text may hold a token or a signed URL too.
        document::for_each_text(&mut json!(self), |key, text| {
            let is_reported = keys.iter().any(|known| key.starts_with(known.as_str()));
            if holds_secret(text) && !is_reported {
                keys.push(key.to_owned());
            }
        });
        keys
    }

    /// The keys that name a file by an absolute path, which shows the folders of its author's host.
    pub fn host_paths(&self) -> Vec<String> {
        let mut keys = Vec::new();
        if Path::new(&self.workload.pool).is_absolute() {
            keys.push("workload.pool".to_owned());
        }
        if let Some(held_out) = &self.workload.held_out
            && Path::new(&held_out.pool).is_absolute()
        {
            keys.push("workload.held_out.pool".to_owned());
        }
        if let Some(trace) = &self.workload.trace
            && Path::new(&trace.file).is_absolute()
        {
            keys.push("workload.trace.file".to_owned());
        }
        for (index, patch) in self.engine.inherited_patches().iter().enumerate() {
            if Path::new(&patch.file).is_absolute() {
                keys.push(format!("engine.inherits.patches[{index}].file"));
            }
        }
        keys
    }

    /// The lines of a manifest's text whose comments hold a secret. Comments are published too.
    pub fn secret_comments(text: &str) -> Vec<usize> {
        if lines::is_json(text) {
            return Vec::new();
        }

        let text = lines::with_line_feeds(text);
        let mut line_numbers = Vec::new();
        for (index, line) in text.lines().enumerate() {
            if let Some((_, comment)) = line.split_once('#')
                && comment_holds_secret(comment)
            {
                line_numbers.push(index + 1);
            }
        }
        line_numbers
    }

    /// The same campaign, with no secret in the texts that may change at any time.
    pub fn without_secrets_outside_the_hash(mut self) -> Self {
        let reasons = self.bans.iter_mut().map(|ban| &mut ban.reason);
        let urls = self
            .validators
            .iter_mut()
            .filter_map(|validator| validator.url.as_mut());
        for text in reasons.chain(urls).chain([&mut self.name]) {
            if holds_secret(text) {
                *text = redacted(text);
            }
        }
        self
    }
}

fn engine_secrets(engine: &Engine) -> Vec<String> {
    let mut keys = Vec::new();

    for (name, value) in &engine.env {
        if holds_secret(name) {
            // The name itself is the secret, so the key must not repeat it.
            keys.push("engine.env".to_owned());
        } else if is_secret_variable(name, value) {
            keys.push(format!("engine.env.{name}"));
        }
    }

    // A flag and its value are two items of a list, so each list is judged as one command.
    for (key, words) in [
        ("engine.fetch", &engine.fetch),
        ("engine.install", &engine.install),
        ("engine.entrypoint", &engine.entrypoint),
        ("engine.args", &engine.args),
        ("engine.scorer_args", &engine.scorer_args),
    ] {
        if command_holds_secret(&words.join(" ")) {
            keys.push(key.to_owned());
        }
    }

    let has_registry_login = engine.base_image.matches('@').count() > 1;
    if has_registry_login {
        keys.push("engine.base_image".to_owned());
    }
    keys
}
