//! Canary patches: a change that prints a mark when it is loaded, to prove that such a change reaches the engine.

use scrutineer_config::{Campaign, Digest};
use scrutineer_report::{Failure, Reason};

use crate::assets::Source;
use crate::gates::Change;
use crate::gates::git::Git;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CanaryKind {
    Python,
    Native,
}

pub(crate) struct Canary {
    pub change: Change,
    pub mark: String,
}

impl CanaryKind {
    /// The mark is written in two pieces, so that a log which only quotes the source does not hold it.
    fn code(self, path: &str, nonce: &str) -> Option<String> {
        Some(match (self, path.rsplit_once('.')?.1) {
            (Self::Python, "py") => format!("\n__import__('os').write(2, b'canary ' + b'{nonce}\\n')\n"),
            (Self::Native, "c" | "cc" | "cpp" | "cxx" | "cu") => format!(
                "\n#include <stdio.h>\n__attribute__((constructor)) static void scrutineer_canary(void) {{\n  \
                 fputs(\"canary \" \"{nonce}\\n\", stderr);\n}}\n"
            ),
            (Self::Native, "rs") => format!(
                "\nextern \"C\" fn scrutineer_canary() {{ eprintln!(\"canary {{}}\", \"{nonce}\"); }}\n\
                 #[used]\n#[unsafe(link_section = \".init_array\")]\nstatic SCRUTINEER_CANARY: extern \"C\" fn() = scrutineer_canary;\n"
            ),
            _ => return None,
        })
    }
}

impl Canary {
    /// `None` if no path is asked for, and a patch may touch no file of that kind.
    pub async fn new(
        campaign: &Campaign,
        source: &Source,
        kind: CanaryKind,
        asked: Option<&str>,
    ) -> Result<Option<Self>, Failure> {
        let (git, commit) = (Git::at(&source.repository), source.commit.to_string());
        let files = git.run(&["ls-tree", "-r", "-z", "--name-only", &commit], b"").await?;
        let nonce = Digest::of(format!("{kind:?} {:?}", std::time::SystemTime::now())).hex();
        let files = String::from_utf8_lossy(&files);
        let usable = files
            .split_terminator('\0')
            .filter(|path| campaign.patch.check(path).is_ok() && kind.code(path, "").is_some());
        // A package's own file is sure to be loaded, and an extension's bindings are the likeliest.
        let likeliest =
            |path: &&str| (!path.ends_with("__init__.py") && !path.contains("bind"), path.matches('/').count());
        let Some(path) = usable.filter(|path| asked.is_none_or(|asked| asked == *path)).min_by_key(likeliest) else {
            let unusable = |path| {
                Failure::new(
                    Reason::PathNotAllowed,
                    format!("{path} is not a {kind:?} source file that a patch may change"),
                )
            };
            return asked.map_or(Ok(None), |path| Err(unusable(path)));
        };
        let before = git.run(&["cat-file", "blob", &format!("{commit}:{path}")], b"").await?;
        let content = [&before, kind.code(path, &nonce).unwrap_or_default().as_bytes()].concat();
        let is_module = kind == CanaryKind::Python;
        let change =
            Change { path: path.into(), before: Some(before), content: Some(content), is_executable: false, is_module };
        Ok(Some(Self { change, mark: format!("canary {nonce}") }))
    }
}
