//! Switches on PyTorch's profiler in vLLM or SGLang, and starts and stops it.
//!
//! Python's call stacks and tensors' shapes are left out. They make a trace many times larger, and
//! slow Python so much that its share of the time is no longer true.

use std::sync::LazyLock;
use std::time::Duration;

use scrutineer_config::{Campaign, EngineKind};
use scrutineer_report::Failure;
use serde_json::{Value, json};

use super::{EngineClient, MOST_REPLY_BYTES, read_reply};

/// It lies in the scratch folder that every engine has, so a profiled one needs no further mount.
pub(crate) const TRACE_FOLDER: &str = "/tmp/scrutineer-traces";
/// An engine writes its traces before it answers a stop, which takes minutes for large ones.
const SWITCHING_LIMIT: Duration = Duration::from_secs(20 * 60);

/// SGLang switches its profiler only for its administrator. With no Docker, any user of the machine
/// can reach the engine, so the key is a secret of this process.
static ADMIN_KEY: LazyLock<String> = LazyLock::new(|| format!("{:032x}", rand::random::<u128>()));

/// What is added to the engine's command. SGLang always has the profiler's routes.
pub(crate) fn arguments(kind: EngineKind) -> Vec<String> {
    match kind {
        EngineKind::Vllm => {
            let config = json!({
                "profiler": "torch",
                "torch_profiler_dir": TRACE_FOLDER,
                "torch_profiler_use_gzip": true,
                "torch_profiler_with_stack": false,
                // Its own table of totals takes longer than the trace.
                "torch_profiler_dump_cuda_time_total": false,
                // The API server runs none of PyTorch's operations, so its trace would be empty.
                "ignore_frontend": true,
            });
            vec!["--profiler-config".into(), config.to_string()]
        }
        EngineKind::Sglang => Vec::new(),
    }
}

/// What is added to the engine's variables.
pub(crate) fn variables(kind: EngineKind) -> Vec<(&'static str, &'static str)> {
    match kind {
        EngineKind::Vllm => Vec::new(),
        EngineKind::Sglang => vec![
            ("SGLANG_ADMIN_API_KEY", ADMIN_KEY.as_str()),
            ("SGLANG_TORCH_PROFILER_DIR", TRACE_FOLDER),
            // That version of its profiler cannot be stopped by a request.
            ("SGLANG_PROFILE_V2", "0"),
        ],
    }
}

fn start_request(campaign: &Campaign) -> Value {
    match campaign.engine.kind {
        EngineKind::Vllm => json!({}),
        EngineKind::Sglang => {
            let activities: &[&str] = match campaign.hardware.gpu_count {
                0 => &["CPU"],
                _ => &["CPU", "GPU"],
            };
            json!({"activities": activities, "with_stack": false, "record_shapes": false})
        }
    }
}

impl EngineClient<'_> {
    pub async fn start_profiler(&self) -> Result<(), Failure> {
        let body = start_request(self.campaign);
        self.switch_profiler("/start_profile", &body).await
    }

    /// The traces are in [`TRACE_FOLDER`] once it returns.
    pub async fn stop_profiler(&self) -> Result<(), Failure> {
        self.switch_profiler("/stop_profile", &json!({})).await
    }

    async fn switch_profiler(&self, path: &str, body: &Value) -> Result<(), Failure> {
        let url = format!("{}{path}", self.base_url);
        let request = self.http.post(url).json(body).timeout(SWITCHING_LIMIT);
        let reply = read_reply(request.bearer_auth(&*ADMIN_KEY), MOST_REPLY_BYTES).await;
        reply
            .map(drop)
            .map_err(|failure| Failure::new(failure.reason, format!("{path}: {}", failure.detail)))
    }
}
