//! A child whose replies are false. The bytes here are those of the messages in the host's `isolate` module.

use opdock_host::{Code, DType, Host, Isolation, Result, TensorSpec};
use opdock_tests::{assert_fails, example_c, example_kernels, load, program};

use crate::tensors::patterned;
use crate::{floats, isolating};

fn lied_to(lie: &str) -> Host {
    isolating(&[program("lying_child").to_str().unwrap(), lie], Isolation::new()).0
}

fn affine(lie: &str, size: usize) -> Result<()> {
    let (host, x) = (lied_to(lie), patterned(DType::F32, size));
    load(&host, example_kernels())?;
    assert!(host.call("Affine", &[&x], &[])?[0] == x);
    Ok(())
}

#[test]
fn a_false_tensor_is_refused() {
    affine("no lie", 12).unwrap();
    // The start of the reply: its kind, one tensor, float, rank 1, 3 elements, inline, 12 bytes.
    let truth = "01 00 07 01 82 40 01 03 00 0c";
    for (lie, cause) in [
        ("01 00 07 01 82 40 01 04 00 0c", "type, shape and size disagree"),
        ("01 00 07 01 82 40 01 ff ff ff ff ff ff ff ff 7f 00 0c", "type, shape and size disagree"),
        ("01 00 07 01 83 40 01 03 00 0c", "type, shape and size disagree"),
        ("01 00 07 01 80 01 01 03 00 0c", "type, shape and size disagree"),
        ("01 00 07 01 80 40 01 03 00 0c", "'y' is int32, but has to be float"),
        ("01 00 07 02 81 01 00 03 63 82 40 01 03 00 0c", "wrong number of outputs"),
        ("01 00 06 82 40 01 03 00 0c", "reply of the wrong kind"),
        ("01 00 07 01 82 40 01 03 00 ff ff ff ff 0f", "cannot be decoded"),
    ] {
        assert_fails(
            affine(&format!("{truth}>{lie}"), 12),
            Code::INTERNAL,
            &["plugin 'opdock_example_kernels'", cause],
        );
    }
}

#[test]
fn shared_memory_that_could_raise_sigbus_is_refused() {
    affine("no lie", 1 << 20).unwrap();
    for lie in ["unsealed", "small", "missing"] {
        assert_fails(affine(lie, 1 << 20), Code::INTERNAL, &["shared memory that is missing, too small or not sealed"]);
    }
}

#[test]
fn a_read_of_more_than_was_asked_for_is_refused() {
    let host = lied_to("01 00 04 02 68 69>01 00 04 03 68 69 21");
    load(&host, example_c()).unwrap();
    host.files().write("scratch://file", "hi").unwrap();
    let read = host.files().open_reader("scratch://file").unwrap().read_at(0, &mut [0; 2]);
    assert_fails(read, Code::INTERNAL, &["plugin 'opdock_example_c'", "more bytes than were asked for"]);
}

#[test]
fn a_child_of_another_release_is_refused() {
    assert_fails(affine("2f 31>2f 30", 4), Code::FAILED_PRECONDITION, &["/0, but the child has to be"]);
}

#[test]
fn no_changed_byte_makes_the_host_panic_or_gives_a_result_of_another_type() {
    let mut refused = 0;
    for seed in 0..48 {
        let (host, x) = (lied_to(&format!("flip:{seed}")), floats(&[1.0]));
        load(&host, example_c()).unwrap();
        let work = || {
            host.infer_shapes("HardSwish", &[TensorSpec::from(&x)], &[])?;
            host.call("HardSwish", &[&x], &[])?[0].as_slice::<f32>().unwrap();
            host.files().stat("scratch://")
        };
        refused +=
            work().inspect_err(|error| assert!(!error.message().contains("panicked"), "{error}")).is_err() as u32;
    }
    assert!(refused >= 24, "{refused}");
}
