//! What kind of mend an error calls for, going by its words.

use std::sync::LazyLock;

use regex::Regex;
use scrutineer_report::CauseKind::{self, Code, Config, Environment, Hardware, Memory};

/// The first that matches counts. Case is ignored.
const WORDS: [(CauseKind, &str); 7] = [
    // An extension that was built against another torch, or a library or a model's file that is not
    // there.
    (
        Environment,
        concat!(
            r"undefined symbol: _ZNK?(?:3c10|2at|5torch)|cannot find -l",
            r"|No such file.*(?:\.safetensors|\.gguf|/config\.json|/tokenizer)",
        ),
    ),
    // Whatever names they quote, these are mistakes in a program.
    (
        Code,
        concat!(
            r"^(?:Syntax|Indentation|Tab|Name|UnboundLocal|Attribute|Type|Key|Index",
            r"|ModuleNotFound)Error:|undefined symbol",
        ),
    ),
    (
        Hardware,
        concat!(
            r"\bECC\b|uncorrectable|fallen off the bus|GPU is lost|requires reset|NVLink.*error",
            r"|Xid.*: (?:48|6[234]|7[49]|9[245]|119|120)\b|row remap",
        ),
    ),
    // Another process holds the GPU, so the engine's own use of memory is not at fault.
    (
        Environment,
        concat!(
            r"on startup is less than|memory capacity is unbalanced|occupied by other",
            r"|error in memory profiling|shared memory (?:segment|broadcast)|/dev/shm",
        ),
    ),
    (
        Memory,
        concat!(
            r"out ?of ?memory|MemoryError|bad_alloc|\bOOM|\bSIGKILL|code=137|\bKilled\b",
            r"|ALLOC_FAILED|(?:cannot|can't|unable to|failed to) allocate",
            r"|(?:not enough|no available|insufficient) (?:GPU |host )?memory",
            r"|KV cache is needed|stored in KV cache",
        ),
    ),
    (
        Environment,
        concat!(
            r"no space left|disk quota|read-only file system|permission denied",
            r"|too many open files|already in use|\bSIG(?:BUS|ILL)",
            r"|no (?:CUDA|NVIDIA)|driver (?:version|on your|initialization|mismatch)|NVML",
            r"|busy or unavailable|not yet initialized|infer device type",
            r"|shared (?:object|librar)|command not found|: not found|exec format",
            r"|could not find nvcc|find C compiler|can't start new thread",
            r"|temporarily unavailable|\btimeout|timed out|NCCL error|nccl\w+Error",
            r"|Dist(?:Network|Store)Error|connection (?:refused|error|closed|reset)",
            r"|ConnectionError|name resolution|network is unreachable|couldn't connect",
            r"|LocalEntryNotFound|OfflineMode|GatedRepo",
        ),
    ),
    (
        Config,
        concat!(
            r"unrecognized arguments|invalid choice|arguments? (?:are required|--)",
            r"|invalid \w+ value|ValidationError|max_model_len|context.length",
            r"|must be divisible|tensor.parallel.size|world size|trust_remote_code",
            r"|architectures .* not supported|quantization method|--[a-z]+-[a-z]",
        ),
    ),
];

static RULES: LazyLock<[(CauseKind, Regex); 7]> =
    LazyLock::new(|| WORDS.map(|(kind, words)| (kind, super::pattern(&format!("(?i){words}")))));

/// `headline` is `type: message`.
pub(super) fn of(headline: &str) -> Option<CauseKind> {
    RULES
        .iter()
        .find(|(_, words)| words.is_match(headline))
        .map(|(kind, _)| *kind)
}
