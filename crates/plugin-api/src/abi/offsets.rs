//! Pins the layout of the ABI on 64-bit targets, so that moving a field fails the build. A later release appends its
//! fields to a row and raises its size. No offset ever changes.

#![cfg(target_pointer_width = "64")]

use super::*;

/// Each row gives a struct's size, which its fields fill without padding, and their offsets.
macro_rules! pin {
    ($($name:ident $size:literal: $($field:ident $offset:literal),+;)+) => {
        const _: () = {$(
            assert!(size_of::<$name>() == $size);
            $(assert!(std::mem::offset_of!($name, $field) == $offset);)+
        )+};
    };
}

pin! {
    ErrorSink 16: struct_size 0, set 8;
    Bytes 16: data 0, len 8;
    Tensor 72: struct_size 0, data 8, len 16, dims 24, rank 32, dtype 40, device 44, device_index 48, table 56,
        strides 64;
    TensorTable 24: struct_size 0, retain 8, release 16;
    Shape 16: dims 0, rank 8;
    Attr 32: name 0, kind 8, is_list 12, values 16, count 24;
    Attrs 16: items 0, count 8;
    Strings 16: items 0, count 8;
    OpDef 192: struct_size 0, name 8, doc 16, inputs 24, outputs 40, attrs 56, flags 72, reserved 76, data 80,
        shape 88, gradient_op 96, gradient_inputs 104, gradient_outputs 120, tangent_op 136, tangent_inputs 144,
        tangent_outputs 160, batch 176;
    ShapeInput 40: name 0, shape 8, value 24, dtype 32, reserved 36;
    ShapeCall 72: struct_size 0, attrs 8, inputs 24, input_count 32, output_count 40, error 48, set_output 56,
        ignored_values 64;
    TypeConstraint 24: attr 0, types 8, count 16;
    KernelDef 96: struct_size 0, op 8, device 16, priority 20, constraints 24, constraint_count 32, host_memory 40,
        data 56, create 64, compute 72, destroy 80, flags 88, reserved 92;
    Arg 24: name 0, types 8, count 16;
    Setup 72: struct_size 0, attrs 8, inputs 24, input_count 32, outputs 40, output_count 48, error 56,
        input_flags 64;
    Call 80: struct_size 0, host 8, inputs 16, input_count 24, output_count 32, error 40, stream 48, device 56,
        reserved 60, device_index 64, threads 72;
    Host 168: struct_size 0, abi_major 8, abi_minor 12, handle 16, retain 24, release 32, log 40, files 48,
        temp_dirs 56, output 64, share_output 72, set_string 80, scratch 88, parallel_for 96, is_cancelled 104,
        resource_open 112, resource_clear 120, resource_init 128, resource_get 136, variable_read 144,
        variable_assign 152, variable_update 160;
    PluginDef 56: struct_size 0, abi_major 8, abi_minor 12, min_abi_minor 16, reserved 20, name 24, version 32,
        init 40, destroy 48;
    Registrar 56: struct_size 0, host 8, error 16, add_op 24, add_kernel 32, add_scheme 40, set_namespace 48;
    SchemeDef 32: struct_size 0, scheme 8, data 16, create 24;
    Metadata 24: size 0, modified_ns 8, kind 16, reserved 20;
    Filesystem 16: table 0, state 8;
    FilesystemTable 216: struct_size 0, destroy 8, capabilities 16, stat 24, list 32, open_reader 40, open_writer 48,
        create_dir 56, delete_file 64, delete_dir 72, copy 80, rename 88, same_file 96, create_dirs 104,
        delete_tree 112, walk 120, glob 128, container 136, open_writer_with 144, permissions 152, set_permissions 160,
        describe 168, sign 176, open_extender 184, concurrency 192, open_reader_for 200, copy_with 208;
    WriteOptions 40: struct_size 0, mode 8, permissions 12, version 16, size 24, is_checked 32, reserved 36;
    ReadableFile 16: table 0, state 8;
    ReadableFileTable 48: struct_size 0, destroy 8, read 16, size 24, map 32, version 40;
    WritableFile 16: table 0, state 8;
    WritableFileTable 56: struct_size 0, append 8, close 16, abort 24, tell 32, flush 40, sync 48;
    Entry 32: name 0, metadata 8;
    Batch 24: entries 0, count 8, more 16, reserved 20;
    StringStream 16: table 0, state 8;
    StringStreamTable 32: struct_size 0, destroy 8, next 16, details 24;
}
