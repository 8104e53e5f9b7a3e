//! Who reaches a scheme, and through which interfaces.

use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};

use opdock_host::fs::WriteMode;
use opdock_host::{Code, Host, Tensor};
use opdock_plugin_api::prelude::{Context, Device, Input, KernelBuilder, Output, Plugin};
use opdock_tests::{assert_fails, c_plugin, load};

use crate::fixture::Fixture;

#[test]
fn readers_and_writers_are_std_io_streams() {
    let fixture = Fixture::with_faults(&[], &[("flaw", "short_reads")]);
    let mut writer = fixture.files().open_writer("faulty://f", WriteMode::REPLACE).unwrap();
    writeln!(writer, "line {}", 1).unwrap();
    io::copy(&mut &b"line 2\n"[..], &mut writer).unwrap();
    writer.close().unwrap();
    let mut reader = fixture.files().open_reader("faulty://f").unwrap();
    assert_eq!(BufReader::new(&mut reader).lines().map(Result::unwrap).collect::<Vec<_>>(), ["line 1", "line 2"]);
    assert_eq!(reader.seek(SeekFrom::End(-3)).unwrap(), 11);
    assert_eq!(reader.seek(SeekFrom::Current(1)).unwrap(), 12);
    assert_eq!(io::read_to_string(&mut reader).unwrap(), "2\n");
    assert_eq!(reader.seek(SeekFrom::Current(-99)).unwrap_err().kind(), io::ErrorKind::InvalidInput);
    assert_eq!(reader.read_exact(&mut [0]).unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
}

#[test]
fn an_error_keeps_its_code_and_its_uri_through_std_io() {
    let fixture = Fixture::with_faults(&["f=1"], &[("fail", "read:1")]);
    let outcome = io::read_to_string(fixture.files().open_reader("faulty://f").unwrap());
    assert_fails(outcome.map_err(Into::into), Code::UNAVAILABLE, &["faulty://f"]);
}

#[test]
fn a_kernel_reaches_the_scheme_of_another_plugin() {
    let fixture = Fixture::new(&["d/a=1", "d/b=2"]);
    let register = |plugin: &mut Plugin| {
        plugin.op("Gather").input("x: uint8").output("y: uint8").stateful();
        plugin.kernel(KernelBuilder::new("Gather", Device::CPU).compute(
            |context: Context, x: Input<u8>, y: Output<u8>| {
                let files = context.services().files()?;
                files.write("mem://x", &*x)?;
                files.rename("mem://x", "faulty://d/c")?;
                let parts =
                    files.glob("faulty://d/*")?.iter().map(|uri| files.read(uri)).collect::<Result<Vec<_>, _>>()?;
                y.copy_from(&[parts.len()], &parts.concat())
            },
        ))
    };
    fixture.host.link("gather", register).unwrap();
    let outputs = fixture.host.call("Gather", &[&Tensor::from_slice(&[1], b"3").unwrap()], &[]).unwrap();
    assert_eq!(outputs[0].as_slice::<u8>().unwrap(), b"123");
}

#[test]
fn a_loaded_scheme_shadows_a_built_in_one() {
    for (flag, uri) in [("-DSCHEME=\"mem\"", "MEM://whole"), ("-DSCHEME=\"file\"", "whole")] {
        let host = Host::new();
        assert_fails(host.files().list(uri), Code::NOT_FOUND, &[]);
        load(&host, c_plugin("paged", &[flag])).unwrap();
        assert_eq!(host.files().list(uri).unwrap().count(), 2501);
    }
}
