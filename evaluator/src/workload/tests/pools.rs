//! Pools in the formats and shapes in which they are published.

use std::io::{Read, Write};

use scrutineer_config::Digest;
use serde_json::{Value, json};

use super::{all_of, campaign, folder, in_memory, pool, prompts, rows};
use crate::workload::pool::Row;
use crate::workload::{Pool, PoolFile, Rows, bundle, propose};

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(folder("fixtures/pools").join(name)).unwrap()
}

fn gzip(mut content: impl Read) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::copy(&mut content, &mut encoder).unwrap();
    encoder.finish().unwrap()
}

fn shards(parts: &[&[u8]]) -> Vec<u8> {
    let mut joined = Vec::new();
    for part in parts {
        bundle::append(&mut joined, part);
    }
    joined
}

/// The row's tools, and then each turn.
fn outline(row: &Row) -> String {
    let mut text = row.tools.clone();
    for turn in row.messages() {
        text += &format!("<{}>{}{}", turn.role, turn.text(), turn.details);
    }
    text
}

/// Three times over, since a start needs as many rows.
fn thrice(line: &str) -> String {
    format!("{line}\n").repeat(3)
}

fn first_row(changes: Value, pool: impl Into<Vec<u8>>) -> String {
    outline(&rows(&campaign(2, changes), pool).unwrap().get(0))
}

fn refusal(changes: Value, pool: impl Into<Vec<u8>>) -> String {
    rows(&campaign(2, changes), pool).err().unwrap().detail
}

#[test]
fn every_format_and_compression_gives_the_same_rows_from_memory_and_from_disk() {
    let mut pools: Vec<Vec<u8>> = Vec::new();
    for text in [
        "\u{feff}[\r\n {\"prompt\": \"café\"},\r\n {\"prompt\": \"b\"}, {\"prompt\": \"c\"}]\r\n\r\n",
        "[\"café\", \"b\", \"c\"]",
        "[\"café\"]\n[\"b\"]\n[\"c\"]",
        "prompt\ncafé\nb\nc",
        "\u{feff}id,prompt\r\n\"1\r\n\"\"x\",café\r\n2,\"b\"\r\n3,c\r\n,\r\n\r\n",
        "\"a,b,c\";prompt\n1,5;café\n2;b\n3;c\n",
        "\u{feff}sep=;\r\na,b,c;prompt\r\n1,5;café\r\n2;b\r\n3;c\r\n",
        "\"SEP=|\"\nprompt|id\ncafé|1\nb|2\nc|3\n",
        "sep=,,,\nprompt,a,b\ncafé,,\nb,,\nc,,\n",
        "prompt\tsize\ncafé\t5\" wide\nb\t2\nc\t3\n",
    ] {
        pools.push(text.into());
    }
    let utf16 = "\u{feff}prompt\ncafé\nb\nc\n".encode_utf16();
    pools.push(utf16.flat_map(u16::to_le_bytes).collect());
    for ending in ["gz", "bz2", "xz", "zst"] {
        pools.push(fixture(&format!("pool.jsonl.{ending}")));
    }
    for compression in ["brotli", "gzip", "lz4"] {
        pools.push(fixture(&format!("{compression}.parquet")));
    }
    let last = gzip(b"{\"prompt\": \"c\"}".as_slice());
    pools.push(shards(&["prompt\ncafé\nb".as_bytes(), &last]));
    pools.push(shards(&[b"", &fixture("lz4.parquet")]));

    let campaign = campaign(2, json!({}));
    for (case, bytes) in pools.into_iter().enumerate() {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&bytes).unwrap();
        for file in [PoolFile::OnDisk(file), in_memory(bytes)] {
            let read = Rows::read(&campaign, Pool::Public, file);
            let read = read.unwrap_or_else(|failure| panic!("case {case}: {failure}"));
            let outlines = Vec::from_iter(all_of(&read).iter().map(outline));
            assert_eq!(
                outlines,
                ["<user>café", "<user>b", "<user>c"],
                "case {case}"
            );
        }
    }
}

/// Manifests hold its hash.
#[test]
fn shards_are_joined_in_a_form_that_never_changes() {
    let expected = b"scrutineer shards 1\n\0\0\0\0\0\0\0\x01a\0\0\0\0\0\0\0\x02bc";
    assert_eq!(shards(&[b"a", b"bc"]), expected);
}

#[test]
fn each_shape_of_row_gives_its_turns() {
    let cases = [
        (
            json!({"column": "body.messages"}),
            r#"{"body": {"tools": [{"z": 1, "a": 2}], "messages": [{"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]}]}}"#,
            "[{\"z\":1,\"a\":2}]<user>a\nb",
        ),
        (
            json!({"column": "c"}),
            r#"{"c": [{"from": "human", "value": "q"}, {"from": "function_call", "value": "{\"name\": \"f\"}"}, {"from": "observation", "value": "r"}, {"from": "gpt", "value": "answer"}]}"#,
            r#"<user>q<assistant>{"tool_calls":[{"type":"function","function":{"name":"f","arguments":{}}}]}<tool>r"#,
        ),
        (
            json!({}),
            r#"[{"role": "user", "content": [{"type": "thinking", "thinking": "a"}, {"type": "text", "text": ""}, {"type": "text", "text": "b"}]}]"#,
            "<user>a\nb",
        ),
        (
            json!({}),
            r#"[{"role": "user", "content": "q"}, {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": ""}}]}, {"role": "tool", "content": "r"}]"#,
            r#"<user>q<assistant>{"tool_calls":[{"function":{"name":"f","arguments":{}}}]}<tool>r"#,
        ),
        (
            json!({"column": "data"}),
            r#"{"data": ["a", "b", "c", "answer"]}"#,
            "<user>a<assistant>b<user>c",
        ),
        (
            json!({"column": "turns"}),
            r#"{"turns": ["a", "b"]}"#,
            "<user>a\n\nb",
        ),
        (
            json!({"column": ["task", "empty", "x.1"], "system_column": "s"}),
            r#"{"task": "a", "empty": null, "x": ["no", "b"], "s": "c"}"#,
            "<system>c<user>a\n\nb",
        ),
        (
            json!({"column": "a.b"}),
            r#"{"a.b": "own name", "a": {"b": "nested"}}"#,
            "<user>own name",
        ),
        (
            json!({}),
            r#"[{"role": "user", "content": "a", "country": "Chile"}]"#,
            "<user>a",
        ),
    ];
    for (changes, line, expected) in cases {
        assert_eq!(first_row(changes, thrice(line)), expected);
    }

    assert_eq!(
        first_row(
            json!({"column": "body.messages"}),
            fixture("nested.parquet")
        ),
        r#"[{"name":"f"}]<user>q<assistant>{"tool_calls":[{"function":{"name":"f","arguments":{"b":1}}}]}<tool>r"#
    );
}

#[test]
fn what_cannot_be_sent_is_refused_with_its_row_and_cause_and_can_be_dropped() {
    for (line, cause) in [
        (
            r#"{"prompt": [{"role": "user", "content": [{"type": "image_url"}]}]}"#,
            "has a content part of the type `image_url`",
        ),
        (
            r#"{"prompt": [{"from": "human", "value": "a"}], "image": "a.png"}"#,
            "has `image`, and only text can be sent",
        ),
        (
            r#"{"prompt": "What is this?", "image": "coco/1.JPG"}"#,
            "has `image`, and only text can be sent",
        ),
        (
            r#"{"prompt": "Who speaks?", "audios": [{"src": "https://example.org/1"}]}"#,
            "has `audios`, and only text can be sent",
        ),
        (
            r#"{"prompt": [{"from": "narrator", "value": "a"}]}"#,
            "has a turn of the unknown role `narrator`",
        ),
        (
            r#"{"prompt": [{"from": "gpt", "value": "a"}]}"#,
            "has a conversation in which the user never speaks",
        ),
        (
            r#"{"prompt": [{"role": "user", "content": null}]}"#,
            "has a `user` turn with no content",
        ),
        (
            r#"{"prompt": "half an emoji: \ud83d"}"#,
            "is not one JSON object",
        ),
    ] {
        let pool = format!("{}{line}\n", pool(3));
        let refusal = refusal(json!({}), pool.clone());
        assert!(refusal.contains(&format!("line 4 {cause}")), "{refusal}");
        assert!(refusal.contains("drop row 3"), "{refusal}");

        let lenient = campaign(2, json!({"drop_unusable_rows": true}));
        let warning = rows(&lenient, pool).unwrap().warning.unwrap();
        assert!(warning.contains(cause), "{warning}");
    }
}

#[test]
fn a_damaged_or_mistaken_file_is_refused_with_its_cause() {
    let endless_row = b"{\"prompt\": \"".as_slice().chain(std::io::repeat(b'a'));
    let cases: Vec<(Vec<u8>, &str)> = vec![
        ("prompt\na\n\"b\nc\n".into(), "never closes"),
        ("prompt\na\nb,c\n".into(), "row 1 has 2 cells"),
        (b"prompt\ncaf\xe9\n".to_vec(), "row 0 is not UTF-8"),
        ("text;id\na;1\n".into(), "one of text, id"),
        ("[{\"prompt\": \"a\"},".into(), "not one JSON array"),
        ("{\n \"rows\": []\n}".into(), "over several lines"),
        ("{\"question\": \"a\"}".into(), "may be \"question\""),
        ("version https://git-lfs.github.com".into(), "Git LFS"),
        (fixture("pool.jsonl.xz")[..40].to_vec(), "to its end"),
        (
            shards(&[b"prompt\na", b"PK\x03\x04"]),
            "shard 2: it is a zip",
        ),
        (fixture("bomb.parquet"), "limit of 32 MiB"),
        (
            zstd::encode_all(endless_row.take(33 << 20), 1).unwrap(),
            "limit of 32 MiB",
        ),
    ];
    for (pool, cause) in cases {
        let refusal = refusal(json!({}), pool);
        assert!(refusal.contains(cause), "{cause}: {refusal}");
    }

    let misspelt = refusal(json!({"column": ["prompt", "inptu"]}), pool(3));
    assert!(misspelt.contains("has the column `inptu`"), "{misspelt}");
}

#[test]
fn the_column_is_proposed_from_the_first_rows() {
    for (pool, expected) in [
        (r#"{"id": "1", "prompt": "a"}"#, json!("prompt")),
        (
            r#"{"url": "/v1", "body": {"messages": [{"role": "user"}]}}"#,
            json!("body.messages"),
        ),
        (
            r#"[{"id": "a long id", "chat": [{"from": "human"}]}]"#,
            json!("chat"),
        ),
        (
            "output,input,instruction\na,,b",
            json!(["instruction", "input"]),
        ),
        ("id,essay\n1,some words", json!("essay")),
    ] {
        assert_eq!(json!(propose(in_memory(pool)).unwrap().column), expected);
    }
    assert!(propose(in_memory("{\"id\": 1}")).is_err());
}

#[test]
fn tool_turns_go_whole_or_not_at_all_and_are_written_out_without_a_chat_template() {
    let line = r#"{"prompt": [{"role": "user", "content": "q"}, {"role": "assistant", "tool_calls": [{"name": "f"}]}, {"role": "tool", "content": "r"}]}"#;
    let text = |most: u32| {
        let changes = json!({"max_input_tokens": most, "template": "{nonce}{prompt}"});
        let shown = prompts(changes, &thrice(line)).first_requests(Digest::of("seed"), 1);
        shown.unwrap()[0].text[8..].to_owned()
    };

    let calls = r#"{"tool_calls":[{"type":"function","function":{"name":"f","arguments":{}}}]}"#;
    assert_eq!(text(1000), format!("q\n\n{calls}\n\nr"));
    assert_eq!(text(8), "q");
}

#[test]
fn the_requests_that_are_shown_are_those_that_a_start_sends() {
    let changes = json!({"requests_per_batch": 2, "shared_prefix": {"tokens": 9, "groups": 2}});
    let prompts = prompts(changes, &pool(9));
    let seed = Digest::of("seed");
    let set = prompts.draw(seed, 0).unwrap();
    let sent = set.warm_up.requests.iter().chain(&set.timed[0].requests);

    let shown = prompts.first_requests(seed, 3).unwrap();

    let warm_up = Vec::from_iter(shown.iter().map(|prompt| prompt.warm_up));
    assert_eq!(warm_up, [true, true, false]);
    for (shown, sent) in shown.iter().zip(sent) {
        assert_eq!(prompts.encode(&shown.text).unwrap(), sent.prompt);
        assert_eq!(shown.tokens, sent.prompt.len());
    }
}

#[test]
fn a_field_that_looks_like_part_of_the_request_and_is_not_sent_is_warned_of() {
    let turns = json!([{"role": "user", "content": "q"}]);
    for (name, row) in [
        ("image", json!({"prompt": "q", "image": "python:3.11"})),
        ("image_url", json!({"prompt": "q", "image_url": "a.png"})),
        ("system", json!({"prompt": turns, "system": "Be brief."})),
        ("tools", json!({"prompt": turns, "tools": ["search"]})),
        ("documents", json!({"prompt": turns, "documents": ["a"]})),
    ] {
        let read = rows(&campaign(2, json!({})), thrice(&row.to_string())).unwrap();

        assert_eq!(outline(&read.get(0)), "<user>q");
        let warning = read.warning.unwrap();
        let expected = format!("`{name}` (first in row 0)");
        assert!(warning.contains(&expected), "{warning}");
    }
}

#[test]
fn a_field_that_is_sent_or_holds_nothing_is_not_warned_of() {
    let line = r#"{"c": [{"role": "user", "content": "q"}], "system": "s", "documents": "d", "image": false, "tools": "[]"}"#;
    let changes = json!({"column": ["c", "documents"], "system_column": "system"});

    let read = rows(&campaign(2, changes), thrice(line)).unwrap();

    assert_eq!(read.warning, None);
}

/// Its first three rows have only a prompt. The next have an image, a list of images under another
/// name, and a sound as bare bytes.
#[test]
fn media_in_a_parquet_column_is_refused_with_its_row_and_cause_and_can_be_dropped() {
    for (dropped, cause) in [
        (json!([]), "row 3 has `image`, and only text can be sent"),
        (json!([3]), "row 4 has `figures`"),
        (json!([3, 4]), "row 5 has `audio`"),
    ] {
        let refusal = refusal(json!({"dropped_rows": dropped}), fixture("media.parquet"));
        assert!(refusal.contains(cause), "{refusal}");
    }

    let lenient = campaign(2, json!({"drop_unusable_rows": true}));
    assert_eq!(rows(&lenient, fixture("media.parquet")).unwrap().count(), 3);
}

/// Each row has a `prompt`, a conversation's JSON in `messages`, and a list of `documents`.
#[test]
fn documents_in_parquet_go_with_a_conversation_and_are_warned_of_beside_a_text() {
    let read = |column: &str| {
        let campaign = campaign(2, json!({"column": column}));
        rows(&campaign, fixture("documents.parquet")).unwrap()
    };

    assert_eq!(read("messages").get(0).documents, r#"[{"text":"Tides"}]"#);
    let warning = read("prompt").warning.unwrap();
    assert!(
        warning.contains("`documents` (first in row 0)"),
        "{warning}"
    );
}

#[test]
fn an_empty_prompt_is_warned_of_by_its_row_and_sent_unless_the_manifest_drops_it() {
    let pool = format!(
        "{}{}\n{}\n",
        pool(3),
        json!({"prompt": ""}),
        json!({"prompt": " \n"})
    );
    for (changes, count, warning) in [
        (
            json!({}),
            5,
            "empty in 2 of its rows (first 3, 4); mend them",
        ),
        (
            json!({"dropped_rows": [3]}),
            4,
            "empty in 1 of its rows (first 4)",
        ),
        (json!({"drop_unusable_rows": true}), 3, "leaves them out"),
    ] {
        let read = rows(&campaign(2, changes), pool.clone()).unwrap();

        assert_eq!(read.count(), count);
        let given = read.warning.unwrap();
        assert!(given.contains(warning), "{given}");
    }
}
