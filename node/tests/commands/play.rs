//! `scrutineer campaign play`, from the side of the program that stands for miners and the host.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Output, Stdio};

use serde_json::{Value, json};

const OPENING: &str = r#"{"campaign": {"caches": false}}"#;
const CALIBRATION_STARTS: usize = 12;

fn player() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_scrutineer"));
    command.args(["campaign", "play"]);
    command
}

/// A host with no noise. The patch `broken` always crashes, and any other saves a fifth of the time.
struct Arena {
    player: Child,
    input: ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
}

impl Arena {
    fn new() -> Self {
        let mut command = player();
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut player = command.spawn().unwrap();
        Self {
            input: player.stdin.take().unwrap(),
            output: BufReader::new(player.stdout.take().unwrap()).lines(),
            player,
        }
    }

    /// Returns the starts that the move took, and how the contest then stands.
    fn make(&mut self, next_move: Value) -> (Vec<Value>, Value) {
        writeln!(self.input, "{next_move}").unwrap();
        let mut starts = Vec::new();
        loop {
            let said: Value = self.output.next().unwrap().unwrap().parse().unwrap();
            let Some(start) = said.get("start") else {
                return (starts, said["idle"].clone());
            };
            let answer = match start["patch"].as_str() {
                None => json!({"seconds": 60}),
                Some("broken") => json!({"failure": "engine_crashed"}),
                Some(_) => json!({"seconds": 48}),
            };
            writeln!(self.input, "{answer}").unwrap();
            starts.push(start.clone());
        }
    }

    fn leave(mut self) {
        drop(self.input);
        assert_eq!(self.player.wait().unwrap().code(), Some(0));
    }
}

fn submit(patches: &[&str]) -> Value {
    let submitted = patches.iter().map(|it| json!({"patch": it, "miner": it}));
    json!({"submit": Vec::from_iter(submitted)})
}

fn engines(starts: &[Value]) -> String {
    let names = starts.iter().map(|start| start["patch"].as_str());
    Vec::from_iter(names.map(|name| name.unwrap_or("baseline"))).join(" ")
}

#[test]
fn a_contest_crowns_a_gain_once_puts_a_crash_out_and_spends_its_spare_starts() {
    let mut arena = Arena::new();
    let empty = json!({"leader": null, "credits": {}, "disqualified": []});
    let (starts, standing) = arena.make(OPENING.parse().unwrap());
    assert_eq!((starts.len(), &standing), (CALIBRATION_STARTS, &empty));

    // The session of docs/formats.md.
    let (starts, standing) = arena.make(submit(&["a"]));
    assert_eq!(engines(&starts), "a baseline baseline a a baseline");
    let first = json!({"evaluator": 0, "patch": "a", "priming": null, "prompts": 1_u64 << 32});
    assert_eq!(starts[0], first);
    let mut expected = json!({"leader": "a", "credits": {"a": 0.223144}, "disqualified": []});
    assert_eq!(standing, expected);

    let (_, standing) = arena.make(submit(&["copy", "broken"]));
    expected["disqualified"] = json!(["broken"]);
    assert_eq!(standing, expected);

    let (starts, standing) = arena.make(json!({"spare": 8}));
    assert_eq!((starts.len(), &standing), (8, &expected));

    let (_, standing) = arena.make(OPENING.parse().unwrap());
    assert_eq!(standing, empty, "a new campaign forgets the old one");
    arena.leave();
}

#[test]
fn an_untimed_start_fills_each_cache_before_it_is_timed_on_every_seat() {
    let mut arena = Arena::new();
    let (mut starts, _) = arena.make(json!({"campaign": {"evaluators": 3, "caches": true}}));
    starts.extend(arena.make(submit(&["a"])).0);
    arena.leave();

    let mut filled = BTreeSet::new();
    for start in &starts {
        let cache = (
            start["evaluator"].as_u64().unwrap(),
            start["patch"].as_str(),
            start["priming"].as_u64().unwrap(),
        );
        let is_new = filled.insert(cache);
        assert!(!is_new || start["prompts"].is_null(), "{start}");
    }
    for seat in 0..3 {
        assert!(
            filled.contains(&(seat, Some("a"), 1)),
            "pairs share no cache"
        );
    }
}

fn play_all_of(input: impl AsRef<[u8]>) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, input).unwrap();
    player().stdin(file.reopen().unwrap()).output().unwrap()
}

fn lines_said(output: &Output) -> usize {
    String::from_utf8_lossy(&output.stdout).lines().count()
}

#[test]
fn the_end_of_the_input_ends_the_play_with_0_even_amid_a_move() {
    for (input, lines) in [("", 0), (OPENING, 1)] {
        let output = play_all_of(input);
        assert_eq!(output.status.code(), Some(0), "{input}");
        assert_eq!(lines_said(&output), lines, "{input}");
    }
}

#[test]
fn a_byte_order_mark_windows_line_ends_and_blank_lines_change_nothing() {
    let answers = "{\"seconds\": 60}\n".repeat(CALIBRATION_STARTS);
    let input = format!("{OPENING}\n{answers}");
    let plain = play_all_of(&input);
    assert_eq!(lines_said(&plain), CALIBRATION_STARTS + 1);

    let untidy = play_all_of(format!("\u{feff}{}", input.replace('\n', "\r\n \r\n")));
    assert_eq!(untidy.status.code(), Some(0));
    assert_eq!(untidy.stdout, plain.stdout);
}

#[test]
fn a_bad_line_exits_with_2_and_gives_its_number() {
    let answering = |line: &str| format!("{OPENING}\n{line}\n").into_bytes();
    for (input, cause) in [
        (b"hello\n".to_vec(), "line 1: it is not a move"),
        (b"\n\n{\"spare\": 1}\n".to_vec(), "line 3: the first move"),
        (b"\n\xff\n".to_vec(), "line 2: "),
        (vec![b'x'; 70_000], "line 1: it must be shorter"),
        (answering(r#"{"spare": 1}"#), "line 2: it is not the answer"),
        (answering(r#"{"failure": "?"}"#), "line 2: it is not the"),
        (answering(r#"{"seconds": 0}"#), "line 2: `seconds` must be"),
    ] {
        let output = play_all_of(input);
        let errors = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(2), "{errors}");
        assert!(errors.contains(cause), "{cause} is not in: {errors}");
    }
}
