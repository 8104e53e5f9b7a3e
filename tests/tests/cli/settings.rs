//! What people type into flags and config files: secrets, `~`, and files that are something else.

use opdock_tests::{example_kernels, succeed};

use crate::shell::Shell;

#[track_caller]
fn assert_fails_discreetly(shell: &Shell, line: &str, cause: &str) {
    let output = shell.command(line).output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && message.contains(cause) && !message.contains("3141"), "{line}: {message}");
}

#[test]
fn no_error_repeats_the_secrets_of_a_uri() {
    let shell = Shell::new();
    let lines = [
        "run Affine @.npy",
        "run Affine @.csv",
        "run Affine @.npy#x",
        "run Affine y=@.npy",
        "run Affine scale=@.npy",
        "run Affine 1 --attr scale=@",
        "run Affine 1 --attr @",
        "run Affine 1 --output @.csv",
        "run Affine 1 --output a.npy --output @.npy",
        "run @",
        "--threads @ ops",
        "--config @ ops",
        "--plugin @ ops",
        "@",
    ];
    for uri in ["mem://user:3141@host/x", "mem://host/x?sig=3141"] {
        for line in lines {
            assert_fails_discreetly(&shell, &line.replace('@', uri), "mem://");
        }
    }
}

#[test]
fn a_mistyped_option_is_named_without_its_value() {
    let shell = Shell::with([]);
    for (flags, name) in [
        ("--option secret=3141", "'secret=***'"),
        ("--option=s3.secret:3141", "'s3.secret:***'"),
        ("--option 3141==", "'***'"),
        ("--option s3.id=a s3.secret=3141", "'s3.secret=***'"),
    ] {
        assert_fails_discreetly(&shell, &format!("{flags} ops"), name);
    }
}

#[test]
fn a_mistake_in_a_config_file_is_placed_without_its_value() {
    let shell = Shell::with([]);
    for (text, place) in [
        ("[options]\nsecret = 'a3141'", "options.secret has no scheme"),
        ("[options]\npin = 3141", "options.pin has no scheme"),
        ("options = 's3.secret=3141, expected'", "line 1: invalid value, expected a"),
        ("\nthreads = '3141'", "line 2"),
        ("threads = -3141", "line 1"),
        ("secret = '3141'", "unknown field `secret`"),
        ("[options.s3]\nsecret = a3141", "line 2"),
        ("[options.s3]\nsecret = '3141", "line 2"),
        ("[options.s3]\nsecret = 3141000000000000000000000", "line 2"),
        ("[options.s3]\nsecret = 31410000000000000000", "line 2"),
        ("[options.s3]\nsecret = ['3141']", "options.s3.secret"),
        ("plugins = [{ path = 'a', isolate = '3141' }]", "plugins: invalid value, expected a boolean"),
    ] {
        shell.given(&[("c.toml", text)]);
        assert_fails_discreetly(&shell, "--config c.toml ops", place);
    }
}

#[test]
fn a_tilde_is_the_home_folder_wherever_a_plugin_is_named() {
    let shell = Shell::with([]);
    shell.install(example_kernels(), "home/lib/a.so");
    shell.given(&[("home/c.toml", "plugins = ['~/lib']"), ("c.toml", "plugins = [{ path = '~/lib/a.so' }]")]);
    for (flag, variable) in [("--config=~/c.toml", ""), ("--config=c.toml", ""), ("--plugin=~", ""), ("", "~/lib")] {
        let mut command = shell.command(&format!("{flag} run Affine 2"));
        succeed(command.env("HOME", shell.path("home")).env("OPDOCK_PLUGIN_PATH", variable));
    }
    shell.fails("--plugin=~somebody/lib ops", 1, &["only '~'", "'~somebody'"]);
}

#[test]
fn a_git_lfs_pointer_is_named_as_such() {
    let shell = Shell::with([]);
    let pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n";
    shell.given(&[("a.so", pointer), ("c.toml", pointer)]);
    shell.fails("--plugin a.so ops", 1, &["a.so", "git lfs pull"]);
    shell.fails("--config c.toml ops", 1, &["c.toml", "git lfs pull"]);
}
