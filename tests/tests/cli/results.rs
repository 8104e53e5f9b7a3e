//! Many results, and many commands, with one file to go into.

use opdock_host::{Host, formats};

use crate::shell::Shell;

fn members(shell: &Shell, file: &str) -> Vec<(String, i32)> {
    let tensors = formats::read_all(Host::new().files(), shell.path(file)).unwrap().into_iter();
    let mut members: Vec<_> = tensors.map(|(name, tensor)| (name, tensor.as_slice().unwrap()[0])).collect();
    members.sort_by_key(|member| member.1);
    members
}

#[test]
fn a_file_is_written_once_however_many_results_go_there_and_however_it_is_spelt() {
    let shell = Shell::with([]);
    for file in ["a.npz", "a.safetensors"] {
        shell.output(&format!("run Identity -1 --output {file}#old"));
        std::os::unix::fs::symlink(file, shell.path(format!("link-{file}"))).unwrap();
        let spelling = |index: usize| ["", "./", "link-"][index % 3];
        let outputs: String = (0..60).map(|index| format!(" --output {}{file}#{index}", spelling(index))).collect();
        let values: Vec<_> = (0..60).collect();
        let values = serde_json::to_string(&values).unwrap();
        shell.output(&format!("--trace trace.json run Unpack {values} --attr num=60 {outputs}"));
        let expected = (0..60).map(|index| (index.to_string(), index));
        assert_eq!(members(&shell, file), [("old".into(), -1)].into_iter().chain(expected).collect::<Vec<_>>());
        let trace = std::fs::read_to_string(shell.path("trace.json")).unwrap();
        assert_eq!(trace.matches("\"verb\":\"close\"").count(), 1, "{trace}");
    }
}

#[test]
fn commands_that_write_members_at_once_lose_none() {
    let shell = Shell::with([]);
    let start = |number| shell.command(&format!("run Identity {number} --output a.npz#{number}")).spawn().unwrap();
    let commands: Vec<_> = (0..12).map(start).collect();
    assert!(commands.into_iter().all(|mut command| command.wait().unwrap().success()));
    assert_eq!(members(&shell, "a.npz"), (0..12).map(|number| (number.to_string(), number)).collect::<Vec<_>>());
}

#[test]
fn an_index_of_shards_is_refused_as_a_target_before_the_op_runs() {
    let line = "run ReadFile \"absent\" --output m.safetensors.index.json#w";
    Shell::with([]).fails(line, 1, &["m.safetensors.index.json", "only be read"]);
}
