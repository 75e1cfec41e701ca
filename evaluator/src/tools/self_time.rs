//! Adds up each operation's self time: how long it ran, less the operations that it called.

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::io::Read;
use std::sync::LazyLock;

use regex::Regex;
use scrutineer_config::printable;
use serde::{Deserialize, Serialize};

use super::events::{self, Event};
use crate::limited::Limited;
use crate::pattern;

/// A kernel's name spells out all its template's arguments.
const LONGEST_NAME: usize = 500;
static NUMBER: LazyLock<Regex> = LazyLock::new(|| pattern("[0-9]+"));

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Device {
    Gpu,
    Cpu,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Operation {
    /// It is safe to print.
    pub name: String,
    pub device: Device,
    pub calls: u64,
    pub self_ms: f64,
}

/// What bounds the time and the memory that the traces of one profile can take.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// Of them all, unpacked.
    bytes: u64,
    /// In each trace. A trace is in no order, so these are held until it ends.
    cpu_calls: usize,
    names: usize,
}

impl Limits {
    /// Reading takes under 1 GiB of memory with these.
    pub const USUAL: Self = Self {
        bytes: 16 << 30,
        cpu_calls: 8_000_000,
        names: 20_000,
    };
}

#[derive(Clone, Copy, Default)]
struct Total {
    calls: u64,
    nanos: u64,
}

/// One call on a CPU, in nanoseconds.
struct Call {
    /// A hash of the process and the thread.
    thread: u64,
    start: u64,
    end: u64,
    /// Its place among the totals.
    operation: usize,
}

pub(super) struct Tally {
    limits: Limits,
    bytes_left: u64,
    places: HashMap<(Device, String), usize>,
    totals: Vec<Total>,
    thread_hasher: RandomState,
}

impl Tally {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            bytes_left: limits.bytes,
            places: HashMap::new(),
            totals: Vec::new(),
            thread_hasher: RandomState::new(),
        }
    }

    pub fn add_trace(&mut self, trace: impl Read) -> serde_json::Result<()> {
        let bytes_left = Cell::new(self.bytes_left);
        let limited = Limited::new(trace, &bytes_left, "the traces are too large");

        let mut calls = Vec::new();
        events::for_each(limited, |event| self.add_event(&event, &mut calls))?;
        self.bytes_left = bytes_left.get();

        self.take_off_callees(calls);
        Ok(())
    }

    /// Counts the event's whole time, and keeps it in `calls` if it may have called others.
    fn add_event(&mut self, event: &Event, calls: &mut Vec<Call>) -> Result<(), &'static str> {
        let Some(device) = device_of(event) else {
            return Ok(());
        };
        let operation = self.place_of(device, name_of(event))?;
        let duration = nanos(event.micros);
        let total = &mut self.totals[operation];
        total.calls += 1;
        total.nanos = total.nanos.saturating_add(duration);

        // Kernels may overlap, but none calls another.
        if device == Device::Gpu {
            return Ok(());
        }
        if calls.len() == self.limits.cpu_calls {
            return Err("it has too many events");
        }
        let start = nanos(event.start_micros);
        calls.push(Call {
            thread: self.thread_hasher.hash_one((&event.process, &event.thread)),
            start,
            end: start.saturating_add(duration),
            operation,
        });
        Ok(())
    }

    fn place_of(&mut self, device: Device, name: String) -> Result<usize, &'static str> {
        let next_place = self.totals.len();
        let place = *self.places.entry((device, name)).or_insert(next_place);
        if place == next_place {
            self.totals.push(Total::default());
        }
        if self.totals.len() > self.limits.names {
            return Err("it names too many operations");
        }
        Ok(place)
    }

    /// Takes each call's time off that of the innermost call in which it began.
    fn take_off_callees(&mut self, mut calls: Vec<Call>) {
        calls.sort_by_key(|call| (call.thread, call.start, Reverse(call.end)));

        let mut stack: Vec<&Call> = Vec::new();
        for call in &calls {
            while stack
                .last()
                .is_some_and(|outer| !outer.holds_start_of(call))
            {
                stack.pop();
            }
            if let Some(caller) = stack.last() {
                let inside = call.end.min(caller.end) - call.start;
                let total = &mut self.totals[caller.operation];
                total.nanos = total.nanos.saturating_sub(inside);
            }
            stack.push(call);
        }
    }

    /// With the most self time first.
    pub fn into_operations(self) -> Vec<Operation> {
        let mut operations = Vec::new();
        for ((device, name), place) in self.places {
            let total = self.totals[place];
            operations.push(Operation {
                name,
                device,
                calls: total.calls,
                self_ms: total.nanos as f64 / 1e6,
            });
        }
        operations.sort_by(|one, other| {
            let by_time = other.self_ms.total_cmp(&one.self_ms);
            by_time.then_with(|| one.name.cmp(&other.name))
        });
        operations
    }
}

impl Call {
    /// `later` begins no earlier than this one.
    fn holds_start_of(&self, later: &Self) -> bool {
        self.thread == later.thread && later.start < self.end
    }
}

/// `None` for what is no work of the engine's, such as the profiler's own span, and for the copy of
/// a marked region that is drawn over its kernels.
fn device_of(event: &Event) -> Option<Device> {
    if event.phase != "X" {
        return None;
    }
    match event.category.as_str() {
        "kernel" | "gpu_memcpy" | "gpu_memset" => Some(Device::Gpu),
        "cpu_op" | "user_annotation" | "python_function" | "cuda_runtime" | "cuda_driver" => {
            Some(Device::Cpu)
        }
        _ => None,
    }
}

/// The engines mark each step as a region with its batch's size in the name. With `N` for each
/// number, the steps add up.
fn name_of(event: &Event) -> String {
    if event.category == "user_annotation" {
        printable(&NUMBER.replace_all(&event.name, "N"), LONGEST_NAME)
    } else {
        printable(&event.name, LONGEST_NAME)
    }
}

/// A negative time becomes zero, and an absurd one the largest that there is.
fn nanos(micros: f64) -> u64 {
    (micros * 1000.0).round() as u64
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Its times are in milliseconds.
    fn event(category: &str, name: &str, thread: u32, start: f64, duration: f64) -> Value {
        json!({
            "ph": "X", "cat": category, "name": name, "pid": 1, "tid": thread,
            "ts": start * 1000.0, "dur": duration * 1000.0, "args": {"any": [1]},
        })
    }

    fn trace(events: &[Value]) -> String {
        json!({"schemaVersion": 1, "traceEvents": events, "traceName": "a"}).to_string()
    }

    /// Each operation's device, name, calls and self time.
    fn rows(events: &[Value]) -> Vec<String> {
        let mut tally = Tally::new(Limits::USUAL);
        tally.add_trace(trace(events).as_bytes()).unwrap();
        let operations = tally.into_operations().into_iter();
        operations
            .map(|it| format!("{:?} {} {} {}", it.device, it.name, it.calls, it.self_ms))
            .collect()
    }

    fn problem(limits: Limits, trace: impl Read) -> String {
        let outcome = Tally::new(limits).add_trace(trace);
        outcome.unwrap_err().to_string()
    }

    #[test]
    fn a_caller_loses_only_the_time_of_its_own_threads_callees_in_any_order() {
        let mut events = [
            event("user_annotation", "step[DECODE bs=8]", 1, 0.0, 100.0),
            event("cpu_op", "linear", 1, 0.0, 60.0),
            event("cpu_op", "mm", 1, 10.0, 45.0),
            event("cpu_op", "mm", 1, 60.0, 20.0),
            event("cpu_op", "copy", 2, 20.0, 30.0),
            event("user_annotation", "step[DECODE bs=16]", 1, 100.0, 5.0),
        ];
        let expected = [
            "Cpu mm 2 65",
            "Cpu copy 1 30",
            "Cpu step[DECODE bs=N] 2 25",
            "Cpu linear 1 15",
        ];
        assert_eq!(rows(&events), expected);
        events.reverse();
        assert_eq!(rows(&events), expected);
    }

    #[test]
    fn kernels_count_whole_and_what_is_drawn_over_them_does_not() {
        let events = [
            event("Trace", "PyTorch Profiler (0)", 7, 0.0, 500.0),
            event("gpu_user_annotation", "step", 7, 0.0, 100.0),
            event("kernel", "gemm_128", 7, 0.0, 50.0),
            event("kernel", "norm", 7, 40.0, 20.0),
            event("cuda_runtime", "cudaLaunchKernel", 7, 0.0, 1.0),
            json!({"ph": "M", "name": "process_name", "pid": "Spans"}),
        ];
        assert_eq!(
            rows(&events),
            [
                "Gpu gemm_128 1 50",
                "Gpu norm 1 20",
                "Cpu cudaLaunchKernel 1 1"
            ]
        );
    }

    #[test]
    fn absurd_times_and_names_do_no_harm() {
        let events = [
            event("cpu_op", "endless", 1, 1e300, 1e300),
            event("cpu_op", "endless", 1, -1e300, 1e300),
            event("cpu_op", "\u{1b}[2J", 1, 5.0, -1.0),
            event("cpu_op", &"x".repeat(100_000), 2, 0.0, 1.0),
        ];
        let rows = rows(&events);
        assert_eq!(rows.len(), 3);
        assert!(rows.iter().all(|row| row.len() < 600));
        assert!(!rows.concat().contains('\u{1b}'));
    }

    #[test]
    fn a_trace_past_any_limit_is_refused() {
        let three = trace(&["a", "b", "c"].map(|name| event("cpu_op", name, 1, 0.0, 1.0)));
        let usual = Limits::USUAL;
        let few_bytes = Limits {
            bytes: 100,
            ..usual
        };
        let few_calls = Limits {
            cpu_calls: 2,
            ..usual
        };
        let few_names = Limits { names: 2, ..usual };
        assert!(problem(few_bytes, three.as_bytes()).contains("too large"));
        assert!(problem(few_calls, three.as_bytes()).contains("too many events"));
        assert!(problem(few_names, three.as_bytes()).contains("too many operations"));

        let opening = r#"{"traceEvents": [{"name": ""#.as_bytes();
        let endless = opening.chain(std::io::repeat(b'x'));
        assert!(problem(usual, endless).contains("an event is too long"));
        assert!(problem(usual, "[]".as_bytes()).contains("traceEvents"));
    }
}
