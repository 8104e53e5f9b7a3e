//! Memory goes back to the side that allocated it. This is a program of its own, with one test, because it counts every
//! allocation in the process.

use opdock_host::{Code, DType, Tensor};
use opdock_test_plugins::Tagging;
use opdock_tests::{assert_fails, host_with, rust_plugin};

#[global_allocator]
static ALLOCATOR: Tagging = Tagging::new(0x686f_7374);

/// <https://github.com/ArroyoSystems/arroyo/pull/750> and <https://github.com/apache/tvm-ffi/issues/322>
#[test]
fn tensors_errors_and_listings_return_to_their_own_allocator_even_after_the_host_has_gone() {
    let [host, observer] = [(); 2].map(|()| host_with([rust_plugin("tagged_allocator")]));
    let in_plugin = || observer.call("LiveBlocks", &[], &[]).unwrap()[0].scalar::<i64>().unwrap();
    let (x, empty) = (Tensor::from_slice(&[3], &[1, 2, 3]).unwrap(), Tensor::zeros(DType::I32, &[0]).unwrap());
    let exchange = || {
        assert_eq!(host.call("Reversed", &[&x], &[]).unwrap()[0].as_slice::<i32>().unwrap(), [3, 2, 1]);
        assert_fails(
            host.call("Reversed", &[&empty], &[]),
            Code::INVALID_ARGUMENT,
            &["nothing to reverse in int32[0]"],
        );
        assert_fails(host.files().stat("numbers://pi"), Code::NOT_FOUND, &["pi is not a number"]);
        assert_eq!(host.files().list("numbers://").unwrap().count(), 300);
        assert_eq!(host.files().list("numbers://").unwrap().take(1).count(), 1);
        assert_eq!(host.files().read("numbers://42").unwrap(), b"42");
    };
    exchange();
    let before = (in_plugin(), ALLOCATOR.live_blocks());
    (0..1000).for_each(|_| exchange());
    assert_eq!((in_plugin(), ALLOCATOR.live_blocks()), before);

    let result = host.call("Reversed", &[&x], &[]).unwrap().one().unwrap();
    let blocks_of_result = in_plugin() - before.0;
    drop(host);
    let after_host = in_plugin();
    assert_eq!(result.as_slice::<i32>().unwrap(), [3, 2, 1]);
    drop(result);
    assert!(blocks_of_result > 0);
    assert_eq!(in_plugin(), after_host - blocks_of_result);
}
