//! The load generator against loopback servers that replay recordings, keep time, or misbehave.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use proptest::prelude::*;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::Barrier;

use super::response::Response;
use super::*;
use crate::engine::recording;
use crate::workload::{PromptBatch, PromptSet, Request};
use crate::{Bench, BenchReport, Traffic};

const HEAD: &str = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n";

fn chunk(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [
        format!("{:x}\r\n", bytes.as_ref().len()).as_bytes(),
        bytes.as_ref(),
        b"\r\n",
    ]
    .concat()
}

fn tokens(ids: &[u32], is_last: bool) -> String {
    let choice = serde_json::json!({
        "text": "a", "token_ids": ids, "finish_reason": is_last.then_some("length"),
    });
    format!("data: {{\"choices\":[{choice}]}}\n\n")
}

fn whole(body: impl AsRef<[u8]>) -> Vec<u8> {
    [HEAD.as_bytes(), &chunk(body), &chunk("")].concat()
}

/// Reads a whole response that comes in pieces of this size.
fn read(bytes: &[u8], expected: Expected, piece: usize) -> Result<Reply, Failure> {
    let mut response = Response::default();
    let mut completion = Completion::new(expected, 0);
    for piece in bytes.chunks(piece) {
        completion.count_bytes(piece.len())?;
        response.feed(piece, |body| completion.feed(body, 0))?;
    }
    response.close()?;
    response.finish().and_then(|_| completion.finish())
}

fn count(reply: &Reply) -> u32 {
    reply.arrivals.iter().map(|arrival| arrival.tokens).sum()
}

/// As it went over the wire.
fn recorded_response(name: &str) -> Vec<u8> {
    let head = std::fs::read_to_string(format!(
        "{}/fixtures/{name}.headers",
        env!("CARGO_MANIFEST_DIR")
    ))
    .unwrap();
    let is_framed = !head.contains("chunked") || name.ends_with("-chunked");
    let body = if is_framed {
        recording(name)
    } else {
        [chunk(recording(name)), chunk("")].concat()
    };
    [head.trim_end().as_bytes(), b"\r\n\r\n", &body].concat()
}

#[test]
fn every_recording_is_read_rightly_however_it_is_split() {
    let streams = [
        ("chat-stream-logprobs", [3, 2]),
        ("chat-stream-usage", [20, 20]),
        ("completions-stream", [6, 6]),
        ("completions-stream-echo", [2, 2]),
        ("completions-stream-full", [4, 4]),
        ("completions-stream-speculative", [12, 0]),
        ("completions-stream-tokenid-logprobs", [3, 3]),
        ("completions-stream-usage", [6, 6]),
        ("completions-stream-usage-chunked", [6, 6]),
        ("completions-stream-utf8", [7, 7]),
        ("completions-stream-utf8-noids", [7, 7]),
        ("generate-stream", [0, 2]),
    ];
    let mut seen = 0;
    for (place, engine) in ["vllm", "sglang"].into_iter().enumerate() {
        let files = std::fs::read_dir(
            Path::new(env!("CARGO_MANIFEST_DIR"))
                .join("fixtures")
                .join(engine),
        )
        .unwrap();
        for case in files.filter_map(|file| {
            Some(
                file.ok()?
                    .file_name()
                    .to_str()?
                    .strip_suffix(".body")?
                    .to_owned(),
            )
        }) {
            let name = format!("{engine}/{case}");
            let expected = Expected::AtMost(20);
            let response = recorded_response(&name);
            let known = streams.iter().find(|(stream, _)| *stream == case);
            let result = read(&response, expected, response.len());
            assert_eq!(read(&response, expected, 1), result, "{name}");
            assert_eq!(
                result.as_ref().ok().map(count),
                known.map(|(_, tokens)| tokens[place]),
                "{name}: {result:?}"
            );
            if case.starts_with("error-") {
                let body = String::from_utf8(recording(&name)).unwrap();
                let detail = result.unwrap_err().detail;
                let message = detail
                    .split_once(": ")
                    .filter(|_| detail.starts_with("HTTP"))
                    .map_or(&*detail, |it| it.1);
                assert!(
                    body.contains(&format!("\"message\":\"{message:.12}"))
                        || body.contains(&format!("\"message\": \"{message:.12}")),
                    "{name}: {detail}"
                );
            }
            seen += 1;
        }
    }
    assert_eq!(seen, 50);
}

#[test]
fn a_candidate_is_held_to_its_ids_and_their_exact_number() {
    let speculative = recorded_response("vllm/completions-stream-speculative");
    let reply = read(&speculative, Expected::Exactly(12), 7).unwrap();
    assert_eq!(
        Vec::from_iter(reply.arrivals.iter().map(|arrival| arrival.tokens)),
        [1, 5, 5, 1]
    );
    assert_eq!(
        reply.text,
        " three four five six one two three four five six one two"
    );
    let crabs = read(
        &recorded_response("sglang/completions-stream-utf8"),
        Expected::Exactly(7),
        1,
    )
    .unwrap();
    assert_eq!(crabs.text.trim_end_matches('\u{fffd}'), "🦀🦀");

    for (response, tokens, detail) in [
        (speculative.clone(), 13, "after 12 of 13"),
        (speculative, 11, "more than the 11"),
        (
            recorded_response("vllm/completions-stream-usage"),
            6,
            "after 0 of 6",
        ),
        (
            recorded_response("vllm/error-midstream"),
            20,
            "EngineCore encountered an issue",
        ),
        (
            whole(self::tokens(&[5], false) + "data: [DONE]\n\n"),
            1,
            "broke off after 1 of 1",
        ),
    ] {
        let failure = read(&response, Expected::Exactly(tokens), 64).unwrap_err();
        assert!(failure.detail.contains(detail), "{failure}");
    }
}

#[test]
fn a_stream_that_the_server_gives_up_is_a_failed_request_in_a_round_too() {
    for ending in [
        r#"{"choices":[{"text":"a","token_ids":[2],"finish_reason":"abort"}]}"#,
        r#"{"choices":[{"text":"","finish_reason":"error"}]}"#,
        r#"{"output_ids":[1,2],"meta_info":{"finish_reason":{"type":"abort"}}}"#,
    ] {
        let response = whole(format!("{}data: {ending}\n\n", tokens(&[1], false)));
        for expected in [
            Expected::AtMost(9),
            Expected::Exactly(2),
            Expected::Exactly(9),
        ] {
            let failure = read(&response, expected, 64).unwrap_err();
            assert_eq!(failure.reason, Reason::RequestFailed, "{ending}");
            assert!(failure.detail.contains("finish reason"), "{failure}");
        }
    }
}

#[test]
fn a_servers_own_count_is_believed_only_without_ids_and_only_as_far_as_its_text_goes() {
    let usage = "data: {\"choices\":[],\"usage\":{\"completion_tokens\":4000}}\n\n";
    let text = "data: {\"choices\":[{\"text\":\"abc\",\"finish_reason\":\"stop\"}]}\n\n";
    for (events, expected) in [
        (tokens(&[1, 2], true) + usage, 2),
        (format!("{text}{usage}"), 3),
        (text.into(), 1),
    ] {
        assert_eq!(
            count(&read(&whole(events), Expected::AtMost(100), 64).unwrap()),
            expected
        );
    }
}

#[test]
fn a_reply_with_no_text_has_the_servers_count_as_far_as_its_chunks_go() {
    let empty = "data: {\"choices\":[{\"text\":\"\"}]}\n\n";
    let last = "data: {\"choices\":[{\"text\":\"\",\"finish_reason\":\"length\"}]}\n\n";
    for (usage, expected) in [(0, None), (2, Some(2)), (3, Some(3)), (50, Some(3))] {
        let usage = serde_json::json!({"choices": [], "usage": {"completion_tokens": usage}});
        let response = whole(format!("{empty}{empty}{last}data: {usage}\n\n"));

        let reply = read(&response, Expected::AtMost(100), 64).ok();
        assert_eq!(reply.as_ref().map(count), expected, "{usage}");
        assert!(read(&response, Expected::Exactly(3), 64).is_err());
    }
}

#[test]
fn all_that_a_server_sends_is_bounded() {
    let endless = |start: &str, piece: &str| {
        format!("{start}{}", piece.repeat((6 << 20) / piece.len())).into_bytes()
    };
    let unframed = "HTTP/1.0 200 OK\r\n\r\n";
    for (response, detail) in [
        (endless("HTTP/1.1 200 OK\r\n", "a: b\r\n"), "64 KiB"),
        (endless("", "HTTP/1.1 100 Continue\r\n\r\n"), "4 MiB"),
        (endless(HEAD, "1"), "64 KiB"),
        (endless(&format!("{HEAD}0\r\n"), "a: b\r\n"), "4 MiB"),
        (endless(unframed, "x"), "1 MiB"),
        (endless(unframed, "data: x\n"), "1 MiB"),
        (endless(unframed, ": keep-alive\n\n"), "4 MiB"),
        (endless(unframed, &tokens(&[], false)), "more than the 8"),
        (
            whole(format!(
                "data: {{\"choices\":[{{\"text\":\"{}\"}}]}}\n\n",
                "x".repeat(5000)
            )),
            "more text",
        ),
        (
            whole(format!("data: {{\"choices\":{}\n\n", "[".repeat(100_000))),
            "malformed",
        ),
        (
            whole("data: {\"choices\":[{\"token_ids\":[-1]}]}\n\n"),
            "malformed",
        ),
        (format!("{HEAD}1\r\nab\r\n").into(), "longer than its size"),
        (b"SSH-2.0\r\n".into(), "not HTTP"),
    ] {
        let failure = read(&response, Expected::AtMost(8), 4096).unwrap_err();
        assert!(
            failure.reason == Reason::InvalidStream && failure.detail.contains(detail),
            "{detail}: {failure}"
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_response_never_panics_and_never_depends_on_its_split(
        place in 0..1800_usize,
        byte: u8,
        piece in 1..99_usize,
    ) {
        let mut response = recorded_response("vllm/completions-stream-usage-chunked");
        response[place] = byte;
        let expected = Expected::AtMost(6);
        prop_assert_eq!(read(&response, expected, piece), read(&response, expected, 9999));
    }
}

/// Answers each request with `answer`, which says whether to keep the connection.
async fn serve<F: Future<Output = Option<TcpStream>> + Send>(
    answer: impl Fn(TcpStream) -> F + Clone + Send + 'static,
) -> Bench {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let listener = socket.listen(1024).unwrap();
    let mut bench = Bench::new(
        &format!("http://{}/v1/", listener.local_addr().unwrap()),
        "model",
    )
    .unwrap();
    bench.output_tokens = 4;
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let answer = answer.clone();
            let mut kept = Some(socket);
            tokio::spawn(async move {
                while let Some(socket) = kept.take() {
                    let mut reader = BufReader::new(socket);
                    let mut head = String::new();
                    while reader.read_line(&mut head).await.ok()? > 2 {}
                    let length = head
                        .strip_prefix("POST /v1/completions ")?
                        .rsplit(' ')
                        .next()?
                        .trim()
                        .parse()
                        .ok()?;
                    reader.read_exact(&mut vec![0; length]).await.ok()?;
                    kept = answer(reader.into_inner()).await;
                }
                Some(())
            });
        }
    });
    bench
}

async fn send(mut socket: TcpStream, bytes: Vec<u8>) -> Option<TcpStream> {
    socket.write_all(&bytes).await.ok().map(|()| socket)
}

fn counts(report: &BenchReport) -> (usize, usize, u64) {
    (
        report.requests_ok,
        report.requests_failed,
        report.output_tokens,
    )
}

#[tokio::test]
async fn empty_chunks_and_comments_do_not_start_the_clock_and_a_chunks_wait_is_shared() {
    let bench = serve(|socket| async {
        let early = ": keep-alive\r\n\r\ndata: \
                     {\"choices\":[{\"delta\":{\"role\":\"assistant\",\"content\":\"\"}}]}\r\n\r\n";
        let socket = send(socket, [HEAD.as_bytes(), &chunk(early)].concat()).await?;
        sleep(Duration::from_millis(500)).await;
        let socket = send(socket, chunk(tokens(&[1], false))).await?;
        sleep(Duration::from_millis(300)).await;
        send(
            socket,
            [chunk(tokens(&[2, 3, 4], true)), chunk("")].concat(),
        )
        .await
    });
    let report = bench.await.run().await.unwrap();
    assert_eq!(counts(&report), (1, 0, 4));
    let wait = report.samples[0].waits_ms().next().unwrap().0;
    assert!(
        report.ttft_ms.p50 >= 500.0 && report.itl_ms.p99 == wait / 3.0,
        "{report:?}"
    );
}

#[tokio::test]
async fn a_concurrency_of_256_is_256_at_once() {
    let all_here = Arc::new(Barrier::new(256));
    let mut bench = serve(move |socket| {
        let all_here = all_here.clone();
        async move {
            all_here.wait().await;
            send(socket, whole(tokens(&[1; 4], true))).await
        }
    })
    .await;
    bench.concurrency = 256;
    bench.requests = 512;
    bench.request_limit = Duration::from_secs(30);
    assert_eq!(counts(&bench.run().await.unwrap()), (512, 0, 2048));
}

#[tokio::test]
async fn failures_are_counted_by_cause_and_a_closed_connection_is_opened_again() {
    let served = Arc::new(AtomicUsize::new(0));
    let mut bench = serve(move |socket| {
        let turn = served.fetch_add(1, Ordering::Relaxed) % 4;
        async move {
            match turn {
                0 => send(socket, whole(tokens(&[1; 4], true))).await.and(None),
                1 => {
                    send(
                        socket,
                        whole(
                            tokens(&[1; 3], false)
                                + "data: {\"error\":\"gone\"}\n\ndata: [DONE]\n\n",
                        ),
                    )
                    .await
                }
                2 => send(socket, whole("data: [DONE]\n\n")).await,
                _ => std::future::pending().await,
            }
        }
    })
    .await;
    bench.requests = 8;
    bench.request_limit = Duration::from_secs(2);
    let report = bench.run().await.unwrap();
    assert_eq!(counts(&report), (2, 6, 8));
    assert_eq!(Vec::from_iter(report.errors.into_values()), [2, 2, 2]);
}

#[tokio::test]
async fn a_poisson_request_that_waits_for_a_connection_is_timed_from_when_it_was_due() {
    let mut bench = serve(|socket| async {
        sleep(Duration::from_millis(100)).await;
        send(socket, whole(tokens(&[1; 4], true))).await
    })
    .await;
    bench.requests = 5;
    bench.requests_per_s = Some(100_000.0);
    assert!(bench.run().await.unwrap().ttft_ms.p99 >= 490.0);
}

/// One timed batch, with each request's release and output length, and an empty warm-up.
fn traffic(terms: &[(Release, u32)]) -> Traffic {
    let requests = terms.iter().map(|&(release, output_tokens)| Request {
        prompt: vec![1],
        output_tokens,
        release,
    });
    let timed = PromptBatch {
        requests: requests.collect(),
    };
    Traffic {
        requests: PromptSet {
            warm_up: PromptBatch {
                requests: Vec::new(),
            },
            timed: vec![timed],
        },
    }
}

#[tokio::test]
async fn each_reply_is_held_to_its_own_requests_length() {
    let bench = serve(|socket| send(socket, whole(tokens(&[1; 4], true)))).await;
    let terms = [3, 4, 5].map(|length| (Release::AtOnce, length));

    let report = bench.run_traffic(traffic(&terms)).await.unwrap();

    assert_eq!(counts(&report), (2, 1, 8));
    assert_eq!(report.requests_short, 1);
}

#[tokio::test]
async fn a_later_turn_waits_for_the_last_answer_and_is_timed_from_its_last_token() {
    let mut bench = serve(|socket| async {
        let answer = [HEAD.as_bytes(), &chunk(tokens(&[1; 4], true))].concat();
        let socket = send(socket, answer).await?;
        sleep(Duration::from_millis(300)).await;
        send(socket, chunk("")).await
    })
    .await;
    bench.concurrency = 3;
    let later = (Release::AfterPrevious, 4);
    let terms = [(Release::At(Duration::ZERO), 4), later, later];

    let report = bench.run_traffic(traffic(&terms)).await.unwrap();

    assert_eq!(counts(&report), (3, 0, 12));
    assert!(report.seconds >= 0.9, "{report:?}");
    // Of the three streams, two were held open with a turn behind them. A busy host may read a
    // token late, so half of that time must show.
    assert!(report.e2e_ms.mean * 3.0 >= 300.0, "{report:?}");
}

#[test]
fn poisson_gaps_have_the_rate_and_are_as_wide_as_they_are_long() {
    let draws = crate::draws::Draws::new(scrutineer_config::Digest::of("seed"), "test", 0)
        .shares()
        .take(10_001);
    let gaps: Vec<_> = poisson_schedule(50.0, draws)
        .windows(2)
        .map(|pair| (pair[1] - pair[0]).as_secs_f64() * 50.0)
        .collect();
    let [mean, square] =
        [1, 2].map(|power| gaps.iter().map(|gap| gap.powi(power)).sum::<f64>() / 10_000.0);
    assert!(
        (mean - 1.0).abs() < 0.04 && (square - 2.0).abs() < 0.2,
        "{mean} {square}"
    );
}
