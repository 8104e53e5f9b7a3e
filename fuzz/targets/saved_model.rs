#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| drop(opdock_fuzz::saved_model(bytes)));
