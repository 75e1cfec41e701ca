//! From a patch to an image, in real Docker: Python, a C extension, the import check and clean-up.

use scrutineer_config::PatchHash;
use scrutineer_report::Reason;
use scrutineer_tests::host::Host;
use scrutineer_tests::tiny::{self, KERNEL, LINK, at_start, edit};
use scrutineer_tests::{docker, docker_proxy};
use serde_json::{Value, json};

pub(super) const COMPILE: &str = "set -e; for unit in bindings kernel; do
    CCACHE_LOGFILE=/tmp/$unit.log ccache gcc -fPIC -I/usr/include/python3.11 -c tiny/$unit.c -o /tmp/$unit.o
    grep -q 'Result: direct_cache_hit' /tmp/$unit.log && echo $unit was cached || echo $unit was compiled
done
gcc -shared /tmp/bindings.o /tmp/kernel.o -o tiny/native.so; rm /tmp/*.log";

pub(super) fn with_an_extension(install: &str) -> Value {
    json!({
        "engine": {
            "install": ["sh", "-c", install],
            "compiler_cache": "/ccache",
            "args": ["--extension", "tiny.native"],
        },
    })
}

async fn build_log(host: &Host, patch: &str) -> String {
    std::fs::read_to_string(
        host.evaluator
            .build(&host.campaign, Some(patch.as_bytes()))
            .await
            .unwrap()
            .build_log,
    )
    .unwrap()
}

#[tokio::test]
async fn a_native_patch_is_compiled_with_a_cache_that_it_cannot_write_to() {
    let host = Host::new(with_an_extension(&format!(
        "{COMPILE}; touch /ccache/poison || true"
    )))
    .await;
    // The two give the same object, which the first must not have left for the second.
    for value in ["42", "42 /* again */"] {
        let patch = edit(KERNEL, "return 1", &format!("return {value}"));
        let log = build_log(&host, &patch).await;
        assert!(
            [
                "bindings was cached",
                "kernel was compiled",
                "Read-only file system"
            ]
            .iter()
            .all(|line| log.contains(line)),
            "{log}"
        );
        host.outputs(&patch).await;
        assert!(host.log().contains("EXTENSION 42\n"), "{}", host.log());
    }

    assert!(
        build_log(&host, &tiny::fast())
            .await
            .contains("nothing to compile")
    );
    host.outputs(&tiny::fast()).await;
    assert!(host.log().contains("EXTENSION 1\n"), "{}", host.log());

    let broken = edit(KERNEL, "return 1", "return secret + 1");
    let failure = host
        .start(Some(&broken), None, Vec::new())
        .await
        .unwrap_err();
    assert_eq!(
        (
            failure.reason,
            failure.cause.as_ref().unwrap().file.as_deref()
        ),
        (Reason::BuildFailed, Some(KERNEL))
    );
    assert!(failure.detail.contains("undeclared"), "{failure}");
}

#[tokio::test]
async fn a_build_has_no_network_and_is_the_patchs_fault_only_if_the_baseline_builds() {
    let install = "test $(wc -l </proc/net/route) -le 1 && python3 -Bc 'import tiny.model' && ls tiny >listing";
    let mut host =
        Host::new(json!({"engine": {"install": ["sh", "-c", install], "build_disk_mib": 8}})).await;
    let rename = "diff --git a/tiny/kernel.c b/tiny/odd $name=[1].txt\nsimilarity index 100%\n\
                  rename from tiny/kernel.c\nrename to tiny/odd $name=[1].txt\n";
    let native = |code| at_start(code) + rename;
    host.outputs(&native("import os\nif os.getuid(): print(open('/src/listing').read().split('\\n')[3:], flush=True)"))
        .await;
    assert!(
        host.log()
            .contains("['bindings.c', 'model.py', 'odd $name=[1].txt', 'profiler.py', '']"),
        "{}",
        host.log()
    );

    host.expect(&native("1 / 0"), Reason::BuildFailed, "ZeroDivisionError")
        .await;
    let fills = "with open('/junk', 'wb') as junk: junk.write(b'x' * (32 << 20))\ntime.sleep(999)";
    host.expect(
        &native(fills),
        Reason::BuildKilled,
        "more than the limit of 8 MiB",
    )
    .await;
    host.change(json!({"engine": {"install": ["false"]}}));
    host.expect(&tiny::fast(), Reason::BaselineFailed, "exit code 1")
        .await;
}

#[tokio::test]
async fn a_patch_that_compiles_nothing_can_make_move_and_remove_files() {
    let host = Host::new(json!({})).await;
    let moves = "diff --git a/tiny/kernel.c b/tiny/kernel.c/inside\nrename from tiny/kernel.c\nrename to tiny/kernel.c/inside\n\
                 diff --git a/tiny/bindings.c b/tiny/new/b=[1].c\nrename from tiny/bindings.c\nrename to tiny/new/b=[1].c\n";
    let list = "import glob\nprint(sorted(set(glob.glob('/src/tiny/**', recursive=True)) - set(glob.glob('/src/tiny/*.py'))), flush=True)";
    host.outputs(&(at_start(list) + moves)).await;
    let expected = "['/src/tiny/', '/src/tiny/kernel.c', '/src/tiny/kernel.c/inside', '/src/tiny/new', '/src/tiny/new/b=[1].c']";
    assert!(host.log().contains(expected), "{}", host.log());
}

#[tokio::test]
async fn a_file_that_replaces_a_link_is_not_written_through_it() {
    let mut host = Host::new(json!({"engine": {"install": ["true"]}})).await;
    let engine = tiny::with_a_link(host.dir.path());
    host.change(json!({"engine": engine}));

    let replacement = format!(
        "diff --git a/{LINK} b/{LINK}\ndeleted file mode 120000\n--- a/{LINK}\n+++ /dev/null\n\
         @@ -1 +0,0 @@\n-answers.py\n\\ No newline at end of file\n\
         diff --git a/{LINK} b/{LINK}\nnew file mode 100644\n--- /dev/null\n+++ b/{LINK}\n\
         @@ -0,0 +1 @@\n+NEW = 1\n"
    );
    let probe = at_start(
        "import os\nfrom . import linked\n\
         print('SEEN', os.path.islink(linked.__file__), linked.NEW, \
         'NEW' in open('/src/tiny/answers.py').read(), flush=True)",
    );

    // Python alone is laid over the image. With a native file, a container writes them all.
    for native in [String::new(), edit(KERNEL, "return 1", "return 2")] {
        let patch = format!("{probe}{native}{replacement}");
        let is_laid_over = build_log(&host, &patch)
            .await
            .contains("nothing to compile");
        assert_eq!(is_laid_over, native.is_empty());

        host.outputs(&patch).await;
        assert!(
            host.log().contains("SEEN False 1 False\n"),
            "{}",
            host.log()
        );
    }

    let image = host.campaign.engine.base_image.clone();
    drop(host);
    // It may have gone with the images that lay over it.
    let mut removal = std::process::Command::new("docker");
    removal.args(["rmi", &image]).output().unwrap();
}

#[tokio::test]
async fn the_import_check_refuses_only_what_no_gpu_would_mend() {
    let host = Host::new(json!({})).await;
    for (code, refusal) in [
        ("import missing_kernels", Some("ModuleNotFoundError")),
        ("from json import misspelt", Some("ImportError")),
        ("size = MISSPELT", Some("NameError")),
        ("return", Some("SyntaxError")),
        ("raise RuntimeError('Found no NVIDIA driver')", None),
        (
            "raise ImportError('libcuda.so.1: cannot open shared object file')",
            None,
        ),
        (
            "has_gpu = False\nif has_gpu:\n    BLOCK = 64\nsize = BLOCK",
            None,
        ),
        (
            "has_gpu = False\nif not has_gpu:\n    import cpu_kernels",
            None,
        ),
    ] {
        let failure = host
            .evaluator
            .check_imports(&host.campaign, at_start(code).as_bytes())
            .await
            .err();
        let found =
            failure.map(|failure| (failure.reason, failure.cause.unwrap().error_type.unwrap()));
        assert_eq!(
            found,
            refusal.map(|name| (Reason::ImportFailed, name.into())),
            "{code}"
        );
    }
}

#[tokio::test]
async fn images_are_collected_but_for_those_that_are_kept() {
    let host = Host::new(json!({})).await;
    let build = async |patch: String| {
        host.evaluator
            .build(&host.campaign, Some(patch.as_bytes()))
            .await
            .unwrap()
            .id
    };
    let images = [build(tiny::fast()).await, build(tiny::wrong()).await];
    host.evaluator
        .remove_images(&[PatchHash::of(b""), PatchHash::of(tiny::fast().as_bytes())])
        .await
        .unwrap();
    let left = docker(&["images", "--quiet", "--no-trunc"]);
    assert_eq!(images.map(|id| left.contains(&id)), [true, false]);
}

#[tokio::test]
async fn a_baseline_goes_once_no_campaign_builds_it() {
    let mut host = Host::new(json!({})).await;
    let mut other = host.campaign.clone();
    other.id = "00000000-0000-4000-8000-000000000002".parse().unwrap();
    let first = host.evaluator.build(&host.campaign, None).await.unwrap().id;
    assert_eq!(host.evaluator.build(&other, None).await.unwrap().id, first);

    host.change(json!({"engine": {"env": {"EDITED": "1"}}}));
    other.engine = host.campaign.engine.clone();
    for (campaign, stays) in [(&host.campaign, true), (&other, false)] {
        host.evaluator.build(campaign, None).await.unwrap();
        assert_eq!(
            docker(&["images", "--quiet", "--no-trunc"]).contains(&first),
            stays
        );
    }
}

#[tokio::test]
async fn an_ended_campaigns_files_and_images_go_but_not_those_that_another_uses() {
    let mut host = Host::new(with_an_extension(COMPILE)).await;
    let ended = host.campaign.clone();
    let mut images = Vec::new();
    host.change(json!({"id": "00000000-0000-4000-8000-000000000002"}));
    for campaign in [&ended, &host.campaign] {
        host.evaluator.prepare(campaign).await.unwrap();
        images.push(
            host.evaluator
                .build(campaign, Some(tiny::fast().as_bytes()))
                .await
                .unwrap()
                .id,
        );
    }
    // The two build the same baseline, and share it.
    images.push(host.evaluator.build(&ended, None).await.unwrap().id);
    let left = || {
        let names = host
            .dir
            .path()
            .join("cache")
            .read_dir()
            .unwrap()
            .map(|it| it.unwrap().file_name().into_string());
        let names = names
            .map(Result::unwrap)
            .filter(|name| !name.ends_with(".lock"));
        let mut kinds =
            Vec::from_iter(names.map(|name| name.split('-').next().unwrap().to_owned()));
        kinds.sort();
        let known = docker(&["images", "--quiet", "--no-trunc"]);
        (
            kinds.join(" "),
            Vec::from_iter(images.iter().map(|id| known.contains(id))),
        )
    };
    let both = [ended, host.campaign.clone()];
    host.evaluator
        .remove_assets(&both[..1], &both[1..])
        .await
        .unwrap();
    assert_eq!(
        left(),
        (
            "compiler model pool source tokenizer".into(),
            vec![false, true, true]
        )
    );
    // It leaves the baseline's figures in the cache.
    host.start(None, Some(0), Vec::new()).await.unwrap();
    host.evaluator.remove_assets(&both, &[]).await.unwrap();
    assert_eq!(left(), (String::new(), vec![false; 3]));
    host.start(None, Some(0), Vec::new()).await.unwrap();
}

/// containerd's image store refuses an archive that leaves out the layers which it has already.
#[tokio::test(flavor = "multi_thread")]
async fn on_either_image_store_a_patch_takes_effect_and_the_images_volumes_are_dropped() {
    for takes_a_bare_layer in [true, false] {
        let mut host = Host::new(json!({})).await;
        let container = docker(&["create", &host.campaign.engine.base_image, "true"]);
        let with_volume = docker(&[
            "commit",
            "--change=VOLUME /data",
            "--change=ENV FROM_THE_IMAGE=1",
            &container,
        ]);
        docker(&["rm", &container]);
        host.change(json!({"engine": {"base_image": with_volume}}));
        let address = docker_proxy::start(host.dir.path(), move |bytes| {
            let request =
                docker_proxy::find(bytes, b"/images/load").filter(|_| !takes_a_bare_layer);
            request.into_iter().for_each(|at| bytes[at + 1] = b'X');
        });
        host.set_docker(json!({"host": address}));

        let probe = "import os\nprint('SEEN', os.path.ismount('/data'), os.environ['FROM_THE_IMAGE'], flush=True)";
        host.outputs(&at_start(probe)).await;
        assert!(
            host.log().contains("SEEN False 1\n"),
            "{takes_a_bare_layer}: {}",
            host.log()
        );
        // This machine's own Docker may have containerd's store.
        assert!(
            takes_a_bare_layer
                || build_log(&host, &at_start(probe))
                    .await
                    .contains("were copied")
        );
        drop(host);
        // It may have gone with the images that lay over it.
        std::process::Command::new("docker")
            .args(["rmi", &with_volume])
            .output()
            .unwrap();
    }
}
