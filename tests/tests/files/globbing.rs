//! What a glob matches, and how little it lists.

use opdock_host::fs::{Entry, Filesystem, FsPath, Listing, Metadata, ReadableFile};
use opdock_host::{Code, Error, Host, Result};
use opdock_tests::assert_fails;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::fixture::Fixture;

fn glob(host: &Host, pattern: &str) -> Vec<String> {
    host.files().glob(pattern).unwrap().iter().map(ToString::to_string).collect()
}

/// `inner://URI!/NAME`: two files in each directory of one of two archives.
struct Inner;

impl Filesystem for Inner {
    fn stat(&self, path: &FsPath) -> Result<Metadata> {
        let (archive, name) = path.to_str()?.split_once('!').ok_or_else(|| Error::not_found("no archive"))?;
        if !["file:///a/b.tar", "https://host/b.tar?sig=a//b"].contains(&archive) {
            return Err(Error::not_found("no such archive"));
        }
        Ok(if name.ends_with(".bin") { Metadata::file(0) } else { Metadata::directory() })
    }

    fn list(&self, path: &FsPath) -> Result<Listing> {
        self.stat(path)?;
        Ok(Box::new(["a.bin", "b.bin"].map(|name| Ok(Entry::new(name, Metadata::file(0)))).into_iter()))
    }

    fn open_reader(&self, _: &FsPath) -> Result<Box<dyn ReadableFile>> {
        Ok(Box::new(Vec::new()))
    }
}

#[test]
fn a_uri_inside_a_path_stays_as_it_is_typed() {
    let host = Host::new();
    host.link("inner", |plugin| plugin.filesystem("inner", |_| Ok(Inner))).unwrap();
    for folder in ["inner://file:///a/b.tar!/d", "inner://https://host/b.tar?sig=a//b!/d"] {
        let both = ["a.bin", "b.bin"].map(|name| format!("{folder}/{name}"));
        for pattern in ["*.bin", "?.bin", "**"] {
            assert_eq!(glob(&host, &format!("{folder}/{pattern}")), both);
        }
        assert_eq!(glob(&host, &both[0]), both[..1]);
    }
}

/// <https://github.com/tensorflow/tensorflow/issues/57939>
#[test]
fn a_wildcard_at_the_top_lists_only_the_top() {
    let fixture = Fixture::new(&[]);
    (0..7).for_each(|index| fixture.add(&format!("{index}.jsonl=")));
    (0..10_000).for_each(|index| fixture.add(&format!("d{}/{index}.jsonl=", index % 10)));
    assert_eq!(
        glob(&fixture.host, "faulty://*.jsonl"),
        (0..7).map(|n| format!("faulty://{n}.jsonl")).collect::<Vec<_>>()
    );
    assert_eq!(fixture.calls(&["list", "stat"]), ["list "]);
}

#[test]
fn only_the_folders_that_can_match_are_listed_each_once() {
    for (pattern, listed) in [
        ("a/x/f", &[][..]),
        ("a/x/*", &["a/x"]),
        ("[ab]/x/f", &[""]),
        ("a*/?/f*", &["", "a", "a/x", "a/y"]),
        ("a/**/**/f", &["a", "a/x", "a/y"]),
    ] {
        let fixture = Fixture::new(&["a/x/f=", "a/y/g=", "b/x/g=", "c/x/f="]);
        assert_eq!(glob(&fixture.host, &format!("faulty://{pattern}")), ["faulty://a/x/f"]);
        let mut calls = fixture.calls(&["list"]);
        calls.sort();
        assert_eq!(calls, listed.iter().map(|path| format!("list {path}")).collect::<Vec<_>>());
    }
}

#[test]
fn a_double_star_follows_no_link_and_a_star_does() {
    let fixture = Fixture::new(&["d/f=", "d/up>..", "l>d"]);
    let root = fixture.path("").display().to_string();
    assert_eq!(glob(&fixture.host, &format!("{root}**/f")), [format!("{root}d/f")]);
    assert_eq!(glob(&fixture.host, &format!("{root}*/f")), [format!("{root}d/f"), format!("{root}l/f")]);
}

#[test]
fn a_bad_pattern_says_what_is_wrong() {
    for (pattern, cause) in
        [("[a", "no ']'"), ("a\\", "nothing to escape"), ("[z-a]", "backwards"), ("[[:digit:]]", "classes")]
    {
        assert_fails(Host::new().files().glob(format!("mem://{pattern}")), Code::INVALID_ARGUMENT, &[pattern, cause]);
    }
}

#[test]
fn many_stars_do_not_take_exponential_time() {
    let host = Host::new();
    host.files().create_dirs(format!("mem://{}{}", "d/".repeat(40), "a".repeat(200))).unwrap();
    assert_eq!(glob(&host, &format!("mem://{}{}b", "**/d/".repeat(20), "*a".repeat(50))), [""; 0]);
}

const ALPHABET: [&str; 5] = ["a", "b", "é", "*", "]"];

/// Each piece of a pattern, with the characters that it matches. A star has none, and is handled apart.
const PIECES: [(&str, &str); 11] = [
    ("*", ""),
    ("?", "abé*]"),
    ("a", "a"),
    ("b", "b"),
    ("é", "é"),
    ("\\*", "*"),
    ("[a-b]", "ab"),
    ("[!a]", "bé*]"),
    ("[^é\\]]", "ab*"),
    ("[]*]", "]*"),
    ("[b-ü-]", "bé"),
];

type Component = Vec<(&'static str, &'static str)>;

fn spell(component: &Component) -> String {
    component.iter().map(|piece| piece.0).collect()
}

fn name_matches(pieces: &[(&str, &str)], name: &[char]) -> bool {
    match pieces {
        [] => name.is_empty(),
        [("*", _), rest @ ..] => (0..=name.len()).any(|skip| name_matches(rest, &name[skip..])),
        [(_, set), rest @ ..] => name.first().is_some_and(|c| set.contains(*c)) && name_matches(rest, &name[1..]),
    }
}

fn path_matches(pattern: &[Component], path: &[String]) -> bool {
    match pattern {
        [] => path.is_empty(),
        [last] if spell(last) == "**" => !path.is_empty(),
        [first, rest @ ..] if spell(first) == "**" => (0..path.len()).any(|skip| path_matches(rest, &path[skip..])),
        [first, rest @ ..] => {
            path.first().is_some_and(|name| name_matches(first, &name.chars().collect::<Vec<_>>()))
                && path_matches(rest, &path[1..])
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_glob_finds_what_a_naive_matcher_finds(
        paths in prop::collection::vec(
            prop::collection::vec(prop::collection::vec(select(&ALPHABET), 1..4).prop_map(|name| name.concat()), 1..5),
            1..20,
        ),
        pattern in prop::collection::vec(
            prop_oneof![
                1 => Just(vec![PIECES[0]; 2]),
                3 => prop::collection::vec(prop_oneof![Just(PIECES[0]), select(&PIECES)], 1..5),
            ],
            1..4,
        ),
    ) {
        let (host, uri) = (Host::new(), |names: &[String]| format!("mem://{}", names.join("/")));
        paths.iter().for_each(|path| host.files().create_dirs(uri(path)).unwrap());
        let all = paths.iter().flat_map(|path| (1..=path.len()).map(|len| &path[..len]));
        let expected: std::collections::BTreeSet<_> = all.filter(|path| path_matches(&pattern, path)).map(uri).collect();
        let found = glob(&host, &uri(&pattern.iter().map(spell).collect::<Vec<_>>()));
        prop_assert_eq!(found, Vec::from_iter(expected));
    }
}

#[test]
fn a_file_that_is_no_archive_is_an_error_and_not_an_empty_match() {
    let fixture = Fixture::new(&["a.db=this is only text"]);
    for pattern in ["*", "**", "f"] {
        let matches = fixture.files().glob(fixture.archived(pattern));
        assert_fails(matches, Code::INVALID_ARGUMENT, &["not an SQLite archive"]);
    }
}
