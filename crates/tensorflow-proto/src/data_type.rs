//! The numbers of TensorFlow's `DataType`.

use opdock_host::{DType, Error, Result};

const NUMBERS: [(DType, i32); 20] = [
    (DType::F32, 1),
    (DType::F64, 2),
    (DType::I32, 3),
    (DType::U8, 4),
    (DType::I16, 5),
    (DType::I8, 6),
    (DType::STRING, 7),
    (DType::COMPLEX64, 8),
    (DType::I64, 9),
    (DType::BOOL, 10),
    (DType::BF16, 14),
    (DType::U16, 17),
    (DType::COMPLEX128, 18),
    (DType::F16, 19),
    (DType::RESOURCE, 20),
    (DType::VARIANT, 21),
    (DType::U32, 22),
    (DType::U64, 23),
    (DType::F8E5M2, 24),
    (DType::F8E4M3FN, 25),
];

/// TensorFlow's number for an element type.
#[inline]
pub fn dtype_number(dtype: DType) -> Result<i32> {
    let row = NUMBERS.iter().find(|row| row.0 == dtype);
    row.map(|row| row.1).ok_or_else(|| Error::unimplemented(format!("TensorFlow has no {dtype}")))
}

/// The element type that has this number in TensorFlow.
pub fn dtype_from_number(number: i32) -> Result<DType> {
    NUMBERS.iter().find(|row| row.1 == number).map(|row| row.0).ok_or_else(|| {
        let kind = match number {
            ..=0 => return Error::invalid_argument(format!("{number} is not the number of a type")),
            11..=13 | 15 | 16 => " (quantised)",
            101.. => " (a reference; use resource variables)",
            _ => "",
        };
        Error::unimplemented(format!("TensorFlow's type {number}{kind} is not supported"))
    })
}
