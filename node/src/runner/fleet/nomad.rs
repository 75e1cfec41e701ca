//! The few calls of Nomad's HTTP API that a batch job needs.

use anyhow::Context;
use reqwest::{Client, Method, StatusCode};
use scrutineer_config::{Campaign, NomadSettings, printable};
use serde_json::{Value, json};

use crate::remote::http;

const TOKEN_VARIABLE: &str = "NOMAD_TOKEN";
const ANSWER_LIMIT: usize = 16 << 20;
/// For the worker itself. The engine runs in Docker, where Nomad does not count it, so its memory is added.
const WORKERS_MEMORY_MIB: u32 = 2048;
/// For the worker to remove its containers. It is the most that a client allows by default.
const STOPPING_NS: u64 = 30_000_000_000;

pub(super) struct Nomad {
    client: Client,
    settings: NomadSettings,
}

pub(super) enum State {
    /// With what Nomad says is lacking.
    Waiting(String),
    Placed,
    Ended(String),
}

impl Nomad {
    pub fn new(settings: &NomadSettings) -> anyhow::Result<Self> {
        // A redirect would carry the token elsewhere.
        Ok(Self {
            client: http::builder()
                .redirect(reqwest::redirect::Policy::none())
                .build()?,
            settings: settings.clone(),
        })
    }

    /// `Null` for what Nomad does not know.
    async fn call(&self, method: Method, path: &str, body: Option<Value>) -> anyhow::Result<Value> {
        let mut url = url::Url::parse(&format!(
            "{}/v1/{path}",
            self.settings.address.trim_end_matches('/')
        ))?;
        url.query_pairs_mut()
            .append_pair("namespace", &self.settings.namespace);
        let is_about_one_job = path.starts_with("job/");
        let request = body
            .iter()
            .fold(self.client.request(method, url), |request, body| {
                request.json(body)
            });
        let request = std::env::var(TOKEN_VARIABLE)
            .iter()
            .fold(request, |it, token| it.bearer_auth(token.trim()));
        match http::send(request, ANSWER_LIMIT)
            .await
            .context("cannot reach Nomad")?
        {
            (StatusCode::OK, body) => {
                serde_json::from_slice(&body).context("Nomad's answer is not JSON")
            }
            (StatusCode::NOT_FOUND, _) if is_about_one_job => Ok(Value::Null),
            (status, body) => {
                anyhow::bail!(
                    "Nomad answers {status}: {}",
                    printable(&String::from_utf8_lossy(&body), 300)
                )
            }
        }
    }

    /// Their names, less the prefix.
    pub async fn jobs(&self, prefix: &str) -> anyhow::Result<Vec<String>> {
        let jobs = self
            .call(Method::GET, &format!("jobs?prefix={prefix}"), None)
            .await?;
        Ok(each(&jobs)
            .filter_map(|job| Some(job["ID"].as_str()?.strip_prefix(prefix)?.into()))
            .collect())
    }

    /// Nomad neither restarts the job nor moves it: the node must know which starts shared a host.
    pub async fn submit(
        &self,
        name: &str,
        file: &str,
        campaign: &Campaign,
        shunned: &[String],
    ) -> anyhow::Result<()> {
        let (
            NomadSettings {
                namespace,
                node_pool,
                program,
                worker_file,
                cores,
                ..
            },
            hardware,
        ) = (&self.settings, &campaign.hardware);
        let models =
            Vec::from_iter(hardware.gpu_names.iter().map(|name| as_a_pattern(name))).join("|");
        let gpus = json!({
            "Name": "nvidia/gpu", "Count": hardware.gpu_count,
            "Constraints": [{"LTarget": "${device.model}", "Operand": "regexp", "RTarget": format!("(?i)^({models})$")}],
        });
        let task = json!({
            "Name": "evaluate", "Driver": "raw_exec", "KillTimeout": STOPPING_NS,
            "Config": {"command": program, "args": ["evaluate", file, "--config", worker_file]},
            "Resources": {
                "Cores": cores, "MemoryMB": campaign.engine.memory_mib.saturating_add(WORKERS_MEMORY_MIB),
                "Devices": Vec::from_iter((hardware.gpu_count > 0).then_some(gpus)),
            },
        });
        let shun = |host| json!({"LTarget": "${node.unique.id}", "Operand": "=", "RTarget": host, "Weight": -100});
        let job = json!({
            "ID": name, "Type": "batch", "Namespace": namespace, "NodePool": node_pool, "Datacenters": ["*"],
            "Affinities": Vec::from_iter(shunned.iter().map(shun)),
            "TaskGroups": [{
                "Name": "round", "Count": 1, "Tasks": [task], "RestartPolicy": {"Attempts": 0, "Mode": "fail"},
                "ReschedulePolicy": {"Attempts": 0, "Unlimited": false}, "Disconnect": {"Replace": false},
            }],
        });
        self.call(Method::POST, "jobs", Some(json!({"Job": job})))
            .await
            .map(drop)
    }

    /// The first is the one that counts: any later one finds the job claimed.
    async fn allocation(&self, name: &str) -> anyhow::Result<Option<Value>> {
        let all = self
            .call(Method::GET, &format!("job/{name}/allocations"), None)
            .await?;
        Ok(each(&all)
            .min_by_key(|allocation| allocation["CreateIndex"].as_u64())
            .cloned())
    }

    pub async fn host_of(&self, name: &str) -> anyhow::Result<Option<String>> {
        Ok(self
            .allocation(name)
            .await?
            .and_then(|allocation| Some(allocation["NodeID"].as_str()?.into())))
    }

    pub async fn state(&self, name: &str) -> anyhow::Result<State> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        if let Some(allocation) = self.allocation(name).await? {
            let (status, host) = (
                text(&allocation["ClientStatus"]),
                text(&allocation["NodeName"]),
            );
            let events = each(&allocation["TaskStates"]["evaluate"]["Events"]);
            let is_a_fault =
                |event: &&Value| event["Type"] == "Driver Failure" || event["Type"] == "Terminated";
            let faults = String::from_iter(
                events
                    .filter(is_a_fault)
                    .map(|it| format!("; {}", text(&it["DisplayMessage"]))),
            );
            return Ok(match status.as_str() {
                "pending" | "running" => State::Placed,
                _ => State::Ended(format!(
                    "Nomad says that its job on {host} is {status}{faults}"
                )),
            });
        }
        let job = self.call(Method::GET, &format!("job/{name}"), None).await?;
        if job.is_null() || job["Stop"] == true {
            return Ok(State::Ended("Nomad no longer has its job".into()));
        }
        let evaluations = self
            .call(Method::GET, &format!("job/{name}/evaluations"), None)
            .await?;
        let failure = each(&evaluations)
            .map(|it| &it["FailedTGAllocs"]["round"])
            .find(|it| !it.is_null());
        let lacks = failure
            .into_iter()
            .flat_map(|it| [&it["ConstraintFiltered"], &it["DimensionExhausted"]]);
        let lacks = Vec::from_iter(
            lacks
                .filter_map(Value::as_object)
                .flat_map(|it| it.keys().cloned()),
        )
        .join(", ");
        Ok(State::Waiting(if lacks.is_empty() {
            "no client is ready".into()
        } else {
            lacks
        }))
    }

    pub async fn remove(&self, name: &str) -> anyhow::Result<()> {
        self.call(Method::DELETE, &format!("job/{name}?purge=true"), None)
            .await
            .map(drop)
    }
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn as_a_pattern(text: &str) -> String {
    text.chars()
        .flat_map(|letter| {
            letter
                .is_ascii_punctuation()
                .then_some('\\')
                .into_iter()
                .chain([letter])
        })
        .collect()
}
