//! The few calls of Nomad's HTTP API that a batch job needs.

use std::collections::BTreeMap;

use anyhow::Context;
use reqwest::{Client, Method, StatusCode};
use scrutineer_config::{Campaign, Hardware, NomadSettings, printable};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use crate::remote::http;

const TOKEN_VARIABLE: &str = "NOMAD_TOKEN";
const ANSWER_LIMIT: usize = 16 << 20;
/// A job has one group, with one task.
const GROUP: &str = "round";
const TASK: &str = "evaluate";
/// For the worker itself. The engine runs in Docker, where Nomad does not count it, so its memory
/// is added.
const WORKERS_MEMORY_MIB: u32 = 2048;
/// For the worker to remove its containers. It is the most that a client allows by default.
const STOPPING_NS: u64 = 30_000_000_000;

pub(super) struct Nomad {
    client: Client,
    settings: NomadSettings,
}

/// Of a job.
pub(super) enum State {
    /// With what Nomad says is lacking.
    Waiting(String),
    Placed,
    /// With how it ended.
    Ended(String),
}

impl Nomad {
    pub fn new(settings: &NomadSettings) -> anyhow::Result<Self> {
        // A redirect would carry the token elsewhere.
        let builder = http::builder().redirect(reqwest::redirect::Policy::none());
        Ok(Self {
            client: builder.build()?,
            settings: settings.clone(),
        })
    }

    /// Their names, less the prefix.
    pub async fn jobs(&self, prefix: &str) -> anyhow::Result<Vec<String>> {
        let jobs: Vec<JobSummary> = self.list(&format!("jobs?prefix={prefix}")).await?;
        let names = jobs.iter().filter_map(|job| job.id.strip_prefix(prefix));
        Ok(names.map(String::from).collect())
    }

    /// `file` is the job's path in the store. Nomad is asked to avoid the `shunned` hosts.
    pub async fn submit(
        &self,
        name: &str,
        file: &str,
        campaign: &Campaign,
        shunned: &[String],
    ) -> anyhow::Result<()> {
        // Nomad neither restarts the job nor moves it: the node must know which starts shared a
        // host.
        let group = json!({
            "Name": GROUP,
            "Count": 1,
            "Tasks": [self.task(file, campaign)],
            "RestartPolicy": {"Attempts": 0, "Mode": "fail"},
            "ReschedulePolicy": {"Attempts": 0, "Unlimited": false},
            "Disconnect": {"Replace": false},
        });
        let affinities: Vec<Value> = shunned.iter().map(|host| aversion_to(host)).collect();
        let job = json!({
            "ID": name,
            "Type": "batch",
            "Namespace": self.settings.namespace,
            "NodePool": self.settings.node_pool,
            "Datacenters": ["*"],
            "Affinities": affinities,
            "TaskGroups": [group],
        });

        let body = json!({"Job": job});
        self.call(Method::POST, "jobs", Some(body)).await?;
        Ok(())
    }

    /// It runs `scrutineer evaluate`, with the cores, memory and GPUs that one slot needs.
    fn task(&self, file: &str, campaign: &Campaign) -> Value {
        let settings = &self.settings;
        let engines_memory_mib = campaign.engine.memory_mib;
        json!({
            "Name": TASK,
            "Driver": "raw_exec",
            "KillTimeout": STOPPING_NS,
            "Config": {
                "command": settings.program,
                "args": ["evaluate", file, "--config", settings.worker_file],
            },
            "Resources": {
                "Cores": settings.cores,
                "MemoryMB": engines_memory_mib.saturating_add(WORKERS_MEMORY_MIB),
                "Devices": devices(&campaign.hardware),
            },
        })
    }

    /// Nomad's id of the host on which the job was placed.
    pub async fn host_of(&self, name: &str) -> anyhow::Result<Option<String>> {
        let allocation = self.first_allocation(name).await?;
        Ok(allocation.and_then(|allocation| allocation.node_id))
    }

    pub async fn state(&self, name: &str) -> anyhow::Result<State> {
        if let Some(allocation) = self.first_allocation(name).await? {
            return Ok(allocation.state());
        }
        if self.is_gone(name).await? {
            return Ok(State::Ended("Nomad no longer has its job".into()));
        }
        Ok(State::Waiting(self.what_is_lacking(name).await?))
    }

    /// The first is the one that counts: any later one finds the job reserved.
    async fn first_allocation(&self, name: &str) -> anyhow::Result<Option<Allocation>> {
        let allocations: Vec<Allocation> = self.list(&format!("job/{name}/allocations")).await?;
        Ok(allocations
            .into_iter()
            .min_by_key(|allocation| allocation.create_index))
    }

    async fn is_gone(&self, name: &str) -> anyhow::Result<bool> {
        let answer = self.call(Method::GET, &format!("job/{name}"), None).await?;
        let is_stopped = JobSummary::deserialize(&answer).is_ok_and(|job| job.stop);
        Ok(answer.is_null() || is_stopped)
    }

    /// Why Nomad has not placed the job.
    async fn what_is_lacking(&self, name: &str) -> anyhow::Result<String> {
        let attempts: Vec<PlacementAttempt> = self.list(&format!("job/{name}/evaluations")).await?;
        let failure = attempts
            .into_iter()
            .find_map(|attempt| attempt.failures_by_group?.remove(GROUP));

        let lacks = failure.map(PlacementFailure::lacks).unwrap_or_default();
        if lacks.is_empty() {
            return Ok("no client is ready".into());
        }
        Ok(lacks)
    }

    pub async fn remove(&self, name: &str) -> anyhow::Result<()> {
        let path = format!("job/{name}?purge=true");
        self.call(Method::DELETE, &path, None).await?;
        Ok(())
    }

    /// The items that have the form of a `T`. There are none for a job that Nomad does not know.
    async fn list<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<Vec<T>> {
        let Value::Array(items) = self.call(Method::GET, path, None).await? else {
            return Ok(Vec::new());
        };
        let parsed = items.into_iter().map(serde_json::from_value::<T>);
        Ok(parsed.filter_map(Result::ok).collect())
    }

    /// `Null` for a job that Nomad does not know.
    async fn call(&self, method: Method, path: &str, body: Option<Value>) -> anyhow::Result<Value> {
        let address = self.settings.address.trim_end_matches('/');
        let mut url = url::Url::parse(&format!("{address}/v1/{path}"))?;
        url.query_pairs_mut()
            .append_pair("namespace", &self.settings.namespace);

        let mut request = self.client.request(method, url);
        if let Some(body) = &body {
            request = request.json(body);
        }
        if let Ok(token) = std::env::var(TOKEN_VARIABLE) {
            request = request.bearer_auth(token.trim());
        }

        let sent = http::send(request, ANSWER_LIMIT).await;
        let (status, answer) = sent.context("cannot reach Nomad")?;
        let is_about_one_job = path.starts_with("job/");
        match status {
            StatusCode::OK => serde_json::from_slice(&answer).context("Nomad's answer is not JSON"),
            StatusCode::NOT_FOUND if is_about_one_job => Ok(Value::Null),
            _ => {
                let words = printable(&String::from_utf8_lossy(&answer), 300);
                anyhow::bail!("Nomad answers {status}: {words}")
            }
        }
    }
}

/// The campaign's GPUs, as Nomad's device plugin knows them.
fn devices(hardware: &Hardware) -> Vec<Value> {
    if hardware.gpu_count == 0 {
        return Vec::new();
    }
    let names = hardware.gpu_names.iter();
    let models: Vec<String> = names.map(|name| escaped_for_a_regex(name)).collect();
    vec![json!({
        "Name": "nvidia/gpu",
        "Count": hardware.gpu_count,
        "Constraints": [{
            "LTarget": "${device.model}",
            "Operand": "regexp",
            "RTarget": format!("(?i)^({})$", models.join("|")),
        }],
    })]
}

fn escaped_for_a_regex(text: &str) -> String {
    let mut escaped = String::new();
    for letter in text.chars() {
        if letter.is_ascii_punctuation() {
            escaped.push('\\');
        }
        escaped.push(letter);
    }
    escaped
}

/// An affinity with the lowest weight that there is.
fn aversion_to(host: &str) -> Value {
    json!({"LTarget": "${node.unique.id}", "Operand": "=", "RTarget": host, "Weight": -100})
}

// The parts of Nomad's answers that are read. It writes `null` for a map or a list that is empty.

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct JobSummary {
    #[serde(rename = "ID")]
    id: String,
    stop: bool,
}

/// A job's place on a host.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Allocation {
    create_index: u64,
    #[serde(rename = "NodeID")]
    node_id: Option<String>,
    node_name: String,
    client_status: String,
    task_states: Option<BTreeMap<String, TaskState>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct TaskState {
    events: Option<Vec<TaskEvent>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct TaskEvent {
    #[serde(rename = "Type")]
    kind: String,
    display_message: String,
}

impl Allocation {
    fn state(&self) -> State {
        let status = self.client_status.as_str();
        if matches!(status, "pending" | "running") {
            return State::Placed;
        }

        let mut why = format!("Nomad says that its job on {} is {status}", self.node_name);
        for event in self.task_events().unwrap_or_default() {
            if matches!(event.kind.as_str(), "Driver Failure" | "Terminated") {
                why.push_str("; ");
                why.push_str(&event.display_message);
            }
        }
        State::Ended(why)
    }

    fn task_events(&self) -> Option<&[TaskEvent]> {
        self.task_states.as_ref()?.get(TASK)?.events.as_deref()
    }
}

/// Nomad calls it an evaluation.
#[derive(Deserialize)]
struct PlacementAttempt {
    #[serde(rename = "FailedTGAllocs")]
    failures_by_group: Option<BTreeMap<String, PlacementFailure>>,
}

/// Each map's keys are the reasons for which hosts were ruled out.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct PlacementFailure {
    constraint_filtered: Option<BTreeMap<String, IgnoredAny>>,
    dimension_exhausted: Option<BTreeMap<String, IgnoredAny>>,
}

impl PlacementFailure {
    fn lacks(self) -> String {
        let unmet = self.constraint_filtered.unwrap_or_default().into_keys();
        let exhausted = self.dimension_exhausted.unwrap_or_default().into_keys();
        let lacks: Vec<String> = unmet.chain(exhausted).collect();
        lacks.join(", ")
    }
}
