//! What changes a fingerprint, and what does not.

use scrutineer_config::Digest;

use super::*;

fn fingerprint(path: &str, code: &str) -> Digest {
    inspect_file(path, "", code).unwrap().fingerprint
}

/// A path, tokens that a space or `fillers` may part, and such fillers.
const LANGUAGES: [(&str, &str, &[&str]); 5] = [
    (
        "a.py",
        "y = ( a + f ( '#\\'x' , b ) [ 1 : ] ** 2.5 )",
        &[" ", "\t", " \\\n "],
    ),
    (
        "a.c",
        "int f ( char * s ) { return s [ 0 ] == '\"' ? g ( \"/*x\" ) : 1 ; }",
        &[" ", "\r\n", "/* \" */", "// '\n"],
    ),
    (
        "a.hpp",
        "auto s = R\"x(\"//)x\" ; v < w < 1'000 > > t ;",
        &["\t", "/**/", "// a\\\nb\n"],
    ),
    (
        "a.cu",
        "__global__ void k ( ) { x ++ ; } void h ( ) { k <<< 1 , 2 >>> ( ) ; }",
        &["\n\n", "/* // */"],
    ),
    (
        "a.rs",
        "fn f < 'a > ( s : & 'a str ) { g ( '\"' , r#\"\"//\"# , b'\\'' ) }",
        &["\n", "/* /* \" */ */", "/// '\n"],
    ),
];

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn comments_and_spacing_never_change_it_and_a_token_always_does(
        (path, code, fillers) in prop::sample::select(&LANGUAGES[..]),
        choices in prop::collection::vec(any::<prop::sample::Index>(), 40),
    ) {
        let mut tokens: Vec<_> = code.split(' ').map(String::from).collect();
        let fill = |tokens: &[String]| {
            let filled = tokens
                .iter()
                .zip(&choices)
                .map(|(token, choice)| format!("{token} {}", choice.get(fillers)));
            String::from_iter(filled) + " \n"
        };
        prop_assert_eq!(fingerprint(path, &fill(&tokens)), fingerprint(path, code));

        let mut with_letters: Vec<_> = tokens
            .iter_mut()
            .filter(|token| token.contains(['a', 'b', 'f', 's', 'x']))
            .collect();
        let token = choices[0].get_mut(&mut with_letters);
        **token = token.replace(['a', 'b', 'f', 's', 'x'], "q");
        prop_assert_ne!(fingerprint(path, &fill(&tokens)), fingerprint(path, code));
    }

    #[test]
    fn any_text_can_be_read_as_any_language(
        text in "(R?\"|'|\\\\|/|\\*|#|r|\\(|\\)|\n|\r|é|1|include <|define ){0,30}",
    ) {
        for (path, ..) in LANGUAGES {
            let failure = inspect_file(path, "", &text).err();
            prop_assert!(failure.is_none_or(|failure| failure.reason == Reason::SyntaxError));
        }
    }
}

#[test]
fn pythons_layout_counts_only_where_it_has_a_meaning() {
    let plain = fingerprint(
        "a.py",
        "def f(a):\n    if a:\n        g(a, 'x y')\n    h()\n",
    );
    let restyled = "# Mine\r\ndef f( a ):\r\n\t\"\"\"Faster.\"\"\"\r\n\r\n\
                    \tif a:  # so\r\n\t\tg(a,\r\n 'x y')\r\n\th();";
    assert_eq!(fingerprint("a.py", restyled), plain);
    assert_ne!(
        fingerprint(
            "a.py",
            "def f(a):\n    if a:\n        g(a, 'x y')\n        h()\n"
        ),
        plain
    );
    assert_ne!(
        fingerprint(
            "a.py",
            "def f(a):\n    if a:\n        g(a, 'x  y')\n    h()\n"
        ),
        plain
    );
}

#[test]
fn spacing_that_joins_or_parts_tokens_changes_nothing() {
    for (path, one, other) in [
        ("a.py", "if y: a; b\nc\n", "if y:\n  a\n  b\nc\n"),
        (
            "a.rs",
            "let v:Vec<u8>=g(||&&x)",
            "let v: Vec<u8> = g(| | & &x)",
        ),
        ("a.cc", "n<m<4>>=1", "n<m<4> > = 1"),
        ("a.json", "{\"a\":[1,2]}", "{\n  \"a\": [1, 2]\n}\n"),
        ("CMakeLists.txt", "add(a)\n", "# Mine\n  add(a)\r\n"),
        ("NOTES.md", "", "Mine\n"),
    ] {
        assert_eq!(fingerprint(path, one), fingerprint(path, other), "{path}");
    }
}

#[test]
fn the_preprocessors_spacing_counts_where_it_has_a_meaning() {
    for (one, other) in [
        ("#define F(x) x\n", "#define F (x) x\n"),
        ("#define A\nB\n", "#define A B\n"),
        ("a++ +b", "a+ ++b"),
    ] {
        assert_ne!(fingerprint("a.c", one), fingerprint("a.c", other));
    }
    assert_eq!(
        fingerprint("a.c", "# define A \\\n  1 // one\n"),
        fingerprint("a.c", "#define A 1")
    );
}

#[test]
fn the_order_of_files_their_context_and_a_comment_in_another_file_change_nothing() {
    let workshop = Workshop::new(&files(&[
        ("pkg/a.py", "a = 1\nb = 2\n"),
        ("pkg/b.cu", "int b;\n"),
        ("pkg/c.py", "c\n"),
    ]));
    workshop.change_to(&files(&[
        ("pkg/a.py", "a = 1\nb = 3\n"),
        ("pkg/b.cu", "long b;\n"),
        ("pkg/c.py", "# Mine\nc\n"),
    ]));
    let [one, other] = [
        "git diff old pkg/a.py pkg/b.cu",
        "git diff old pkg/c.py pkg/b.cu; git format-patch -U0 --stdout old -- pkg/a.py",
    ]
    .map(|maker| workshop.shell(&format!("cd work; {maker}")))
    .map(|patch| {
        wait(inspect(
            Baseline::Commit(workshop.source.stored_commit()),
            &rules(),
            &Globs::default(),
            patch.as_bytes(),
        ))
        .unwrap()
    });
    assert_eq!((one.files.len(), other.files.len()), (2, 3));
    assert_eq!(
        (one.fingerprint, &one.sketch),
        (other.fingerprint, &other.sketch)
    );
}

/// Ledgers hold fingerprints, so a change to this one would let every stored patch be copied.
#[test]
fn the_fingerprint_is_as_it_was_released() {
    let tokens = Digest::of(b"\n\xffa\xff=\xff1\xff");
    assert_eq!(
        fingerprint("a.py", "a = 1\n"),
        Digest::of([&b"a.py\0\x01"[..], &tokens.0].concat())
    );
}

#[test]
fn a_near_copy_is_similar_and_other_work_on_the_same_file_is_not() {
    let lines = |name: &str, count| {
        String::from_iter((0..count).map(|line| format!("{name}{line} = f({name}, {line} * 3)\n")))
    };
    let baseline = lines("old", 500);
    let sketch = |added: String| {
        inspect_file("a.py", &baseline, &format!("{baseline}{added}"))
            .unwrap()
            .sketch
    };
    let original = sketch(lines("new", 100));
    assert!(
        (0.8..1.0).contains(&original.similarity(&sketch(lines("new", 100) + &lines("dead", 10))))
    );
    assert!(original.similarity(&sketch(lines("other", 100))) < 0.3);
}
