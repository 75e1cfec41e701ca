//! `scrutineer release`: the image is built from the written folder alone, and serves beside
//! the stock engine.

use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::process::Command;

use scrutineer_tests::world::{World, run};
use scrutineer_tests::{docker, output_of, scrutineer, tiny, until_listening};
use serde_json::{Value, json};

const CACHE: &str = "/cache/tiny";
const STOCK_LINE: &str = "STEP_SECONDS = 0.03";
const PATCHED_LINE: &str = "STEP_SECONDS = 0.003";

/// An image's name, which goes with any container of the same name when this is dropped.
struct Image(String);

impl Image {
    fn named(name: &str) -> Self {
        Self(format!("scrutineer-test-{name}-{}", std::process::id()))
    }

    fn built_from(folder: &Path, name: &str) -> Self {
        let image = Self::named(name);
        let mut build = Command::new("docker");
        // BuildKit does not take a local image's id for a base.
        build.env("DOCKER_BUILDKIT", "0");
        build.args(["build", "--network=none", "--tag", &image.0]);
        output_of(build.arg(folder));
        image
    }

    /// The source file that the winner changes.
    fn model_source(&self) -> String {
        let path = format!("/src/{}", tiny::MODEL);
        docker(&[
            "run",
            "--rm",
            "--network=none",
            "--entrypoint=cat",
            &self.0,
            &path,
        ])
    }

    /// It keeps the campaign's flags, and is only told to listen on the host's loopback.
    async fn serve(&self) -> SocketAddr {
        // Python's server looks its address up, and only this one is sure to need no DNS.
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        drop(listener);

        let model = format!("{}:/model:ro", tiny::folder().join("model").display());
        docker(&[
            "run",
            "--detach",
            "--network=host",
            "--name",
            &self.0,
            "--volume",
            &model,
            &self.0,
            "--host",
            &address.ip().to_string(),
            "--port",
            &address.port().to_string(),
        ]);
        until_listening(address).await;
        address
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        for removal in ["rm", "rmi"] {
            let _ = Command::new("docker")
                .args([removal, "--force", &self.0])
                .output();
        }
    }
}

fn assert_it_serves_every_request(world: &World, address: SocketAddr) {
    let mut bench = scrutineer();
    bench.args(["bench", "--json", "--model", "model"]);
    bench.arg("--url").arg(format!("http://{address}"));
    bench.arg("--campaign").arg(world.path("campaign.json"));
    bench.arg("--model-dir").arg(tiny::folder().join("model"));
    bench.env("SCRUTINEER_CACHE", world.path("cache"));

    let report: Value = serde_json::from_str(&output_of(&mut bench)).unwrap();
    assert_eq!(report["requests_failed"], 0, "{report}");
    assert!(report["requests_ok"].as_u64().unwrap() > 0, "{report}");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_released_folder_alone_builds_an_engine_that_has_the_patch_and_serves() {
    let mut world = World::new(false, json!({"engine": {"cache_paths": [CACHE]}})).await;
    world.start_node();
    world.submit(1, &tiny::fast()).await;
    let status = world.settled(1).await;
    let winner = status["submissions"][0]["id"].as_str().unwrap();
    let config = world.path("node.json");
    let release = format!("release --campaign {}", world.campaign.id);

    let (code, unread) = run(&config, &format!("{release} --out stock")).await;
    assert_eq!((code, &unread["image"]), (0, &Value::Null), "{unread}");
    assert_eq!(unread["patches"][0]["review"], "unreviewed");

    let tagged = Image::named("tagged");
    let accept = format!("{release} --out fast --accept {winner} --tag {}", tagged.0);
    let (code, released) = run(&config, &accept).await;
    assert_eq!(
        (code, &released["image"]),
        (0, &json!(tagged.0)),
        "{released}"
    );
    assert!(tagged.model_source().contains(PATCHED_LINE));

    for (name, line) in [("stock", STOCK_LINE), ("fast", PATCHED_LINE)] {
        let image = Image::built_from(&world.path(name), name);
        assert!(image.model_source().contains(line), "{name} lacks {line}");
        assert_it_serves_every_request(&world, image.serve().await);

        // It runs as the engine's user, and fails the test if that may not write there.
        docker(&["exec", &image.0, "mkdir", &format!("{CACHE}/kernels")]);
    }
}
