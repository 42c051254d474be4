//! Opens the `plugin` library with `dlopen` and runs one of its rows: `host LIBRARY ROW`.

use std::error::Error;
use std::ffi::{CString, c_char};
use std::mem::ManuallyDrop;
use std::process::ExitCode;

use libloading::Library;

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [library, row] = arguments.as_slice() else {
        return Err("usage: host LIBRARY ROW".into());
    };
    let row = CString::new(row.as_str())?;
    // SAFETY: the library is `plugin`, whose `run_row` has this type and takes a C string. It stays
    // open to the end, as a Python extension does.
    let found = unsafe {
        let library = ManuallyDrop::new(Library::new(library.as_str())?);
        library.get::<unsafe extern "C" fn(*const c_char) -> bool>("run_row")?(row.as_ptr())
    };
    Ok(ExitCode::from(u8::from(!found)))
}
