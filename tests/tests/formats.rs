//! Tensors go to files and come back, and a bad file gets an error that names it and the cause.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use opdock_host::fs::{Files, Filesystem, FsPath, Listing, Metadata, ReadableFile};
use opdock_host::{Code, DType, Host, Result, Tensor, formats};
use opdock_tests::{assert_fails, example_sqlar, host_with};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

const URIS: [&str; 3] = ["mem://t.npy", "mem://t.npz#x", "mem://t.safetensors#x"];

fn files() -> Files {
    Host::new().files().clone()
}

fn file_of(uri: &str) -> &str {
    uri.split('#').next().unwrap()
}

fn floats(values: &[f32]) -> Tensor {
    Tensor::from_slice(&[values.len()], values).unwrap()
}

fn npy(dictionary: &str, data: &[u8]) -> Vec<u8> {
    [b"\x93NUMPY\x01\x00", &(dictionary.len() as u16).to_le_bytes()[..], dictionary.as_bytes(), data].concat()
}

fn typed_npy(descr: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    npy(&format!("{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}"), data)
}

fn safetensors(json: &str, data: &[u8]) -> Vec<u8> {
    [&(json.len() as u64).to_le_bytes()[..], json.as_bytes(), data].concat()
}

fn read_bytes(uri: &str, bytes: &[u8]) -> Result<Tensor> {
    let files = files();
    files.write(file_of(uri), bytes).unwrap();
    formats::read(&files, uri)
}

fn written(uri: &str, tensor: &Tensor) -> Vec<u8> {
    let files = files();
    formats::write(&files, uri, tensor).unwrap();
    files.read(file_of(uri)).unwrap()
}

fn names(tensors: &[(String, Tensor)]) -> Vec<&str> {
    let mut names: Vec<_> = tensors.iter().map(|(name, _)| name.as_str()).collect();
    names.sort_unstable();
    names
}

#[test]
fn a_python_2_header_in_fortran_order_and_big_endian_reads_right() {
    let dictionary = "{'descr': '>i2', 'fortran_order': True, 'shape': (2L, 3L), }\n";
    let tensor = read_bytes(URIS[0], &npy(dictionary, &[0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 1, 0])).unwrap();
    assert_eq!((tensor.dims(), tensor.as_slice::<i16>().unwrap()), (&[2, 3][..], &[1, 2, 3, 4, 5, 256][..]));
}

#[test]
fn any_byte_but_zero_is_true() {
    let tensor = read_bytes(URIS[0], &typed_npy("'|b1'", "(3,)", &[0, 1, 200])).unwrap();
    assert_eq!(tensor.as_slice::<bool>().unwrap(), [false, true, true]);
}

#[test]
fn a_bad_npy_file_is_named_with_its_cause() {
    for (bytes, code, cause) in [
        (vec![], Code::DATA_LOSS, "empty"),
        (b"1,2,3\n4,5,6\n".to_vec(), Code::DATA_LOSS, "not in NumPy's"),
        (b"\x93NUMPY\x09\x00".to_vec(), Code::UNIMPLEMENTED, "version 9.0"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff".to_vec(), Code::DATA_LOSS, "the limit is 65536"),
        (typed_npy("'<f4'", "(1000000000000,)", &[0; 4]), Code::DATA_LOSS, "4000000000000 bytes, but 4 follow"),
        (typed_npy("'<f4'", "(1,)", &[0; 8]), Code::DATA_LOSS, "more than one array"),
        (typed_npy("'<f4'", "(4294967296, 4294967296)", &[]), Code::DATA_LOSS, "too large"),
        (typed_npy("'<f8'", "(2305843009213693952,)", &[]), Code::DATA_LOSS, "too large"),
        (typed_npy("'<f4'", "(-1,)", &[]), Code::DATA_LOSS, "expected a size"),
        (typed_npy("'<f4'", &format!("({})", "1,".repeat(65)), &[0; 4]), Code::DATA_LOSS, "rank of 65"),
        (typed_npy("'|S0'", "(1000000000000,)", &[]), Code::DATA_LOSS, "width 0"),
        (typed_npy("'|O'", "(1,)", &[]), Code::UNIMPLEMENTED, "pickled"),
        (typed_npy("[('a', '<f4')]", "(1,)", &[0; 4]), Code::UNIMPLEMENTED, "structured"),
        (npy("{'descr': '<f4'}", &[]), Code::DATA_LOSS, "needs the keys"),
    ] {
        assert_fails(read_bytes(URIS[0], &bytes), code, &["mem://t.npy", cause]);
    }
}

#[test]
fn a_bad_safetensors_file_is_named_with_its_cause() {
    let entry =
        |name, shape, offsets| format!(r#""{name}":{{"dtype":"F32","shape":{shape},"data_offsets":{offsets}}}"#);
    let file = |entries: &[String], size| safetensors(&format!("{{{}}}", entries.join(",")), &vec![0; size]);
    for (bytes, cause) in [
        (vec![0xff; 64], "its header claims"),
        (b"version https://git-lfs.github.com/spec/v1".to_vec(), "Git LFS"),
        (safetensors("[1]", &[]), "header is damaged"),
        (file(&[entry("x", "[1000000000000]", "[0,4000000000000]")], 4), "truncated"),
        (file(&[entry("x", "[1000000000000]", "[0,4]")], 4), "but it has 4"),
        (file(&[entry("x", "[4294967296,4294967296]", "[0,0]")], 0), "too large"),
        (file(&[entry("x", "[1]", "[4,0]")], 4), "4..0"),
        (file(&[entry("x", "[1]", "[0,4]"), entry("y", "[1]", "[0,4]")], 4), "has to start at 4"),
        (file(&[entry("x", "[1]", "[0,4]"), entry("x", "[1]", "[4,8]")], 8), "'x' appears twice"),
    ] {
        assert_fails(read_bytes(URIS[2], &bytes), Code::DATA_LOSS, &["mem://t.safetensors", cause]);
    }
}

#[test]
fn a_file_that_stands_in_for_the_real_one_is_named() {
    let pointer = format!("version https://git-lfs.github.com/spec/v1\noid sha256:{:064}\nsize 9\n", 1);
    for uri in URIS.into_iter().chain(["mem://t.safetensors.index.json#x"]) {
        for (bytes, kind) in
            [(pointer.as_bytes(), "Git LFS"), (b"<!DOCTYPE html>", "web page"), (b"GGUF\x03\0\0\0", "GGUF")]
        {
            assert_fails(read_bytes(uri, bytes), Code::DATA_LOSS, &[file_of(uri), kind]);
        }
    }
}

#[test]
fn a_changed_byte_in_an_npz_member_fails_its_checksum() {
    let mut bytes = written(URIS[1], &floats(&[1.5]));
    let position = bytes.windows(4).position(|window| window == 1.5_f32.to_le_bytes()).unwrap();
    bytes[position] ^= 1;
    assert_fails(read_bytes(URIS[1], &bytes), Code::DATA_LOSS, &["mem://t.npz", "'x'", "checksum"]);
}

#[test]
fn every_truncation_of_a_file_is_reported_as_data_loss() {
    for uri in URIS {
        let bytes = written(uri, &floats(&[1.0, 2.0]));
        for length in 0..bytes.len() {
            assert_fails(read_bytes(uri, &bytes[..length]), Code::DATA_LOSS, &[file_of(uri)]);
        }
    }
}

#[test]
fn a_name_is_needed_only_among_several_and_a_wrong_one_gets_a_suggestion() {
    let files = files();
    for file in ["mem://a#1.npz", "mem://A.SafeTensors"] {
        formats::write(&files, format!("{file}#encoder.weight"), &floats(&[1.0])).unwrap();
        assert_eq!(formats::read(&files, file).unwrap().as_slice::<f32>().unwrap(), [1.0]);
        formats::write(&files, format!("{file}#bias#2"), &floats(&[2.0])).unwrap();
        assert_fails(formats::read(&files, file), Code::INVALID_ARGUMENT, &[file, "'encoder.weight'", "'bias#2'"]);
        for wrong in ["encoder.wieght", "weight"] {
            let result = formats::read(&files, format!("{file}#{wrong}"));
            assert_fails(result, Code::NOT_FOUND, &[file, "did you mean 'encoder.weight'?"]);
        }
    }
    assert_fails(formats::read(&files, "mem://a.csv"), Code::INVALID_ARGUMENT, &["a.csv", "FILE.npy"]);
    assert_fails(formats::read(&files, "mem://a.npy#x"), Code::INVALID_ARGUMENT, &["no #NAME"]);
}

#[test]
fn writing_a_member_keeps_the_others_and_writing_all_does_not() {
    let (files, one, two) = (files(), floats(&[1.0]), floats(&[2.0, 2.0]));
    for file in ["mem://a.npz", "mem://a.safetensors"] {
        formats::write_all(&files, file, &[("a", &one), ("b", &one)]).unwrap();
        formats::write(&files, format!("{file}#a"), &two).unwrap();
        assert_eq!(names(&formats::read_all(&files, file).unwrap()), ["a", "b"]);
        assert_eq!(formats::read(&files, format!("{file}#a")).unwrap().as_slice::<f32>().unwrap(), [2.0, 2.0]);
        assert_eq!(formats::read(&files, format!("{file}#b")).unwrap().as_slice::<f32>().unwrap(), [1.0]);
        formats::write_all(&files, file, &[("c", &one)]).unwrap();
        assert_eq!(names(&formats::read_all(&files, file).unwrap()), ["c"]);
        assert_fails(formats::write_all(&files, file, &[("c", &one), ("c", &two)]), Code::INVALID_ARGUMENT, &["'c'"]);
    }
}

#[test]
fn writers_of_different_members_at_once_lose_none() {
    let (host, folder) = (host_with([example_sqlar()]), tempfile::tempdir().unwrap());
    let local = folder.path().display();
    for file in [format!("{local}/a.npz"), "mem://a.safetensors".into(), format!("sqlar://{local}/a.db!/a.npz")] {
        std::thread::scope(|scope| {
            for number in 0..8_u8 {
                let (files, uri) = (host.files(), format!("{file}#{number}"));
                scope.spawn(move || formats::write(files, uri, &floats(&[number.into()])).unwrap());
            }
        });
        let tensors = formats::read_all(host.files(), &file).unwrap();
        assert_eq!(names(&tensors), ["0", "1", "2", "3", "4", "5", "6", "7"], "{file}");
        assert!(tensors.iter().all(|(name, tensor)| *tensor == floats(&[name.parse().unwrap()])));
    }
}

#[test]
fn a_sharded_model_reads_like_one_file() {
    let (files, [one, two, three]) = (files(), [1.0, 2.0, 3.0].map(|value| floats(&[value])));
    files.create_dir("mem://m").unwrap();
    formats::write_all(&files, "mem://m/1.safetensors", &[("b", &one), ("c", &two), ("unlisted", &one)]).unwrap();
    formats::write_all(&files, "mem://m/2.safetensors", &[("a", &three)]).unwrap();
    let map = r#"{"metadata": {}, "weight_map": {"a": "2.safetensors", "b": "1.safetensors", "c": "1.safetensors"}}"#;
    for index in ["mem://m/model.safetensors.index.json", "mem://m/model.safetensors.index.fp16.json"] {
        files.write(index, map).unwrap();
        assert_eq!(formats::read(&files, format!("{index}#c")).unwrap(), two);
        let expected = [("b", &one), ("c", &two), ("a", &three)].map(|(name, tensor)| (name.into(), tensor.clone()));
        assert_eq!(formats::read_all(&files, index).unwrap(), expected);
        assert_eq!(map_all(&files, index), expected);
        assert_fails(formats::read(&files, index), Code::INVALID_ARGUMENT, &[index, "'a', 'b', 'c'"]);
        assert_fails(formats::read(&files, format!("{index}#unlisted")), Code::NOT_FOUND, &[index, "'unlisted'"]);
        assert_fails(formats::write(&files, format!("{index}#a"), &one), Code::INVALID_ARGUMENT, &["only be read"]);
        assert_fails(formats::write_all(&files, index, &[]), Code::INVALID_ARGUMENT, &["only be read"]);
        assert_eq!(files.read(index).unwrap(), map.as_bytes());
    }
}

#[test]
fn a_bad_index_of_shards_is_named_with_its_cause() {
    let (files, index) = (files(), "mem://model.safetensors.index.json");
    formats::write(&files, "mem://1.safetensors#other", &floats(&[1.0])).unwrap();
    let naming = |shard: &str| format!(r#"{{"weight_map": {{"w": "{shard}"}}}}"#);
    for (text, cause) in [
        (naming("absent.safetensors"), "shard 'absent.safetensors'"),
        (naming("1.safetensors"), "'w'"),
        (naming("../1.safetensors"), "index's folder"),
        (naming("/1.safetensors"), "index's folder"),
        (naming("mem://1.safetensors"), "index's folder"),
        ("{}".into(), "weight_map"),
        ("[1".into(), "no index of shards"),
    ] {
        files.write(index, text).unwrap();
        for outcome in
            [formats::read(&files, format!("{index}#w")).map(drop), formats::read_all(&files, index).map(drop)]
        {
            let error = outcome.unwrap_err();
            assert!(error.message().contains(index) && error.message().contains(cause), "{error}");
        }
    }
}

#[test]
fn a_failed_write_leaves_the_file_as_it_was() {
    let files = files();
    let (brain, padded) = (Tensor::zeros(DType::BF16, &[1]).unwrap(), Tensor::from_strings(&[], ["a\0"]).unwrap());
    for (uri, tensor, cause) in
        [(URIS[0], &brain, "use .safetensors"), (URIS[1], &padded, "zero byte"), (URIS[2], &padded, "use .npy")]
    {
        formats::write(&files, uri, &floats(&[7.0])).unwrap();
        assert_fails(formats::write(&files, uri, tensor), Code::INVALID_ARGUMENT, &[file_of(uri), cause]);
        assert_eq!(formats::read(&files, uri).unwrap().as_slice::<f32>().unwrap(), [7.0]);
    }
    for uri in &URIS[1..] {
        files.write(file_of(uri), "somebody's notes").unwrap();
        assert_fails(formats::write(&files, uri, &floats(&[7.0])), Code::DATA_LOSS, &[file_of(uri)]);
        assert_eq!(files.read(file_of(uri)).unwrap(), b"somebody's notes");
    }
}

/// A filesystem of one file, which counts the bytes that are read and cannot map them.
#[derive(Clone)]
struct Metered(Arc<(Vec<u8>, AtomicUsize)>);

impl ReadableFile for Metered {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        self.0.0.read_at(offset, buffer).inspect(|count| _ = self.0.1.fetch_add(*count, Ordering::Relaxed))
    }

    fn size(&self) -> Result<u64> {
        self.0.0.size()
    }
}

impl Filesystem for Metered {
    fn stat(&self, _: &FsPath) -> Result<Metadata> {
        self.size().map(Metadata::file)
    }

    fn list(&self, _: &FsPath) -> Result<Listing> {
        Ok(Box::new(std::iter::empty()))
    }

    fn open_reader(&self, _: &FsPath) -> Result<Box<dyn ReadableFile>> {
        Ok(Box::new(self.clone()))
    }
}

#[allow(unsafe_code)]
fn map_all(files: &Files, uri: impl AsRef<FsPath>) -> Vec<(String, Tensor)> {
    // SAFETY: the tests change no file in place.
    unsafe { formats::map_all(files, uri) }.unwrap()
}

#[test]
fn reading_one_tensor_skips_the_others_and_mapping_falls_back_to_reading() {
    let (files, large, small) = (files(), floats(&vec![0.5; 1 << 20]), floats(&[3.0]));
    for file in ["mem://a.npz", "mem://a.safetensors"] {
        formats::write_all(&files, file, &[("a", &large), ("b", &small), ("c", &large)]).unwrap();
        let meter = Metered(Arc::new((files.read(file).unwrap(), AtomicUsize::new(0))));
        let metered = Files::new(Arc::new(meter.clone()), Arc::new(|_| ()));
        assert_eq!(formats::read(&metered, format!("{file}#b")).unwrap().as_slice::<f32>().unwrap(), [3.0]);
        assert!(meter.0.1.load(Ordering::Relaxed) < 100_000, "{file}: {:?}", meter.0.1);
        assert_eq!(names(&map_all(&metered, file)), ["a", "b", "c"]);
    }
}

#[test]
fn mapped_tensors_share_the_file_and_outlive_it_and_the_host() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.safetensors");
    let (odd, first, second) = (Tensor::from_slice(&[3], &[1_u8, 2, 3]).unwrap(), floats(&[1.0]), floats(&[2.0]));
    formats::write_all(&files(), &path, &[("odd", &odd), ("first", &first), ("second", &second)]).unwrap();
    let mapped = map_all(&files(), &path);
    drop(folder);
    let [(_, first), (_, second), (_, odd)] = &mapped[..] else { panic!("{mapped:?}") };
    assert_eq!([second, odd].map(|next| next.as_ptr().addr() - first.as_ptr().addr()), [4, 8]);
    assert_eq!((second.as_slice::<f32>().unwrap(), odd.as_bytes().unwrap()), (&[2.0][..], &[1, 2, 3][..]));
}

#[test]
fn a_misaligned_tensor_is_read_rather_than_mapped() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.safetensors");
    let json = format!("{:65}", r#"{"x":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}"#);
    std::fs::write(&path, safetensors(&json, &2.5_f32.to_le_bytes())).unwrap();
    let (_, tensor) = map_all(&files(), &path).remove(0);
    assert!(tensor.as_ptr().cast::<f32>().is_aligned());
    assert_eq!(tensor.as_slice::<f32>().unwrap(), [2.5]);
}

/// Bytes that are likely to change what a header means without breaking it.
const TELLING: &[u8] = b"09,(SU\xff\0";

fn config() -> ProptestConfig {
    ProptestConfig { cases: 512, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn numbers_come_back_bit_for_bit(
        uri in select(&URIS[..]),
        dtype in select(DType::all().filter(|dtype| dtype.is_plain()).collect::<Vec<_>>()),
        dims in prop::collection::vec(0_usize..4, 0..4),
        noise in prop::collection::vec(any::<u8>(), 1..40),
    ) {
        prop_assume!(if uri == URIS[2] { dtype != DType::COMPLEX128 } else { dtype != DType::BF16 && !dtype.is_float8() });
        let mut tensor = Tensor::zeros(dtype, &dims).unwrap();
        for (byte, noise) in tensor.as_mut_bytes().unwrap().iter_mut().zip(noise.iter().cycle()) {
            *byte = if dtype == DType::BOOL { noise & 1 } else { *noise };
        }
        let back = read_bytes(uri, &written(uri, &tensor)).unwrap();
        prop_assert_eq!((back.dtype(), back.dims(), back.as_bytes()), (dtype, &dims[..], tensor.as_bytes()));
    }

    #[test]
    fn strings_come_back(uri in select(&URIS[..2]), texts in prop::collection::vec("(.{0,6}[^\0])?", 0..6)) {
        let back = read_bytes(uri, &written(uri, &Tensor::from_strings(&[texts.len()], &texts).unwrap())).unwrap();
        prop_assert!(back.strings().unwrap().eq(texts.iter().map(String::as_bytes)));
    }

    #[test]
    fn a_mutated_file_reads_within_its_size_or_fails_by_name(
        uri in select(&URIS[..]),
        changes in prop::collection::vec((any::<Index>(), prop_oneof![any::<u8>(), select(TELLING)]), 1..4),
    ) {
        let mut bytes = written(uri, &Tensor::from_slice(&[2, 2], &[1_i32, 2, 3, 4]).unwrap());
        for (position, byte) in changes {
            *position.get_mut(&mut bytes) = byte;
        }
        match read_bytes(uri, &bytes) {
            Ok(tensor) => prop_assert!(tensor.len() <= 16),
            Err(error) => prop_assert!(error.message().contains(file_of(uri)), "{error}"),
        }
    }
}
