//! The names of devices, in TensorFlow's form.

use std::fmt;
use std::str::FromStr;

use opdock_plugin_api::ensure;

use crate::{Error, Result};

/// A name like `/job:worker/replica:0/task:1/device:CPU:0`. With a part left out, or given as `*`, it is a request that
/// several devices may match.
///
/// ```
/// use opdock_host::DeviceName;
///
/// let whole: DeviceName = "/job:worker/replica:0/task:1/device:CPU:0".parse()?;
/// assert!("/task:1/cpu:0".parse::<DeviceName>()?.matches(&whole));
/// assert_eq!("CPU:1".parse::<DeviceName>()?.or(&whole).to_string(), "/job:worker/replica:0/task:1/device:CPU:1");
/// # Ok::<(), opdock_host::Error>(())
/// ```
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct DeviceName {
    /// The set of processes with one role.
    pub job: Option<String>,
    /// The copy of that job.
    pub replica: Option<usize>,
    /// The process in the job.
    pub task: Option<usize>,
    /// The type of device, such as `CPU`.
    pub kind: Option<String>,
    /// Which of the task's devices of that type it is.
    pub index: Option<usize>,
}

impl DeviceName {
    /// The whole name of a device of replica 0.
    pub fn new(job: &str, task: usize, kind: &str, index: usize) -> DeviceName {
        let (job, kind) = (Some(job.into()), Some(kind.into()));
        DeviceName { job, replica: Some(0), task: Some(task), kind, index: Some(index) }
    }

    /// Whether no part is left out.
    pub fn is_whole(&self) -> bool {
        self.job.is_some() && self.kind.is_some() && [self.replica, self.task, self.index].iter().all(Option::is_some)
    }

    /// Whether every part is left out.
    pub fn is_empty(&self) -> bool {
        *self == DeviceName::default()
    }

    /// Whether `other` has each part that this name has.
    pub fn matches(&self, other: &DeviceName) -> bool {
        fn agrees<T: PartialEq>(wanted: &Option<T>, given: &Option<T>) -> bool {
            wanted.is_none() || wanted == given
        }
        agrees(&self.index, &other.index)
            && agrees(&self.task, &other.task)
            && agrees(&self.replica, &other.replica)
            && agrees(&self.kind, &other.kind)
            && agrees(&self.job, &other.job)
    }

    /// This name, with the parts that it leaves out taken from `defaults`.
    #[must_use]
    pub fn or(&self, defaults: &DeviceName) -> DeviceName {
        DeviceName {
            job: self.job.as_ref().or(defaults.job.as_ref()).cloned(),
            replica: self.replica.or(defaults.replica),
            task: self.task.or(defaults.task),
            kind: self.kind.as_ref().or(defaults.kind.as_ref()).cloned(),
            index: self.index.or(defaults.index),
        }
    }

    /// The name of its task, as `/job:worker/replica:0/task:1`.
    #[must_use]
    pub fn task_name(&self) -> DeviceName {
        DeviceName { kind: None, index: None, ..self.clone() }
    }

    fn set(&mut self, part: &str) -> Result<()> {
        let (key, value) = part.split_once(':').unwrap_or((part, ""));
        ensure!(!value.is_empty(), "'{part}' is not of the form KEY:VALUE");
        match key {
            "job" => once(&mut self.job, word(value)?, key),
            "replica" => once(&mut self.replica, number(value)?, key),
            "task" => once(&mut self.task, number(value)?, key),
            "device" => {
                let (kind, index) = value.split_once(':').unwrap_or((value, "*"));
                self.set_device(kind, index)
            }
            _ => {
                let is_type = ["cpu", "gpu"].contains(&key) || !key.contains(char::is_lowercase);
                ensure!(is_type, "'{key}' is not job, replica, task, device or a type of device");
                self.set_device(key, value)
            }
        }
    }

    fn set_device(&mut self, kind: &str, index: &str) -> Result<()> {
        let kind = if ["cpu", "gpu"].contains(&kind) { Some(kind.to_uppercase()) } else { word(kind)? };
        once(&mut self.kind, kind, "device")?;
        once(&mut self.index, number(index)?, "device")
    }
}

fn once<T>(part: &mut Option<T>, value: Option<T>, key: &str) -> Result<()> {
    ensure!(part.is_none(), "the {key} is given twice");
    *part = value;
    Ok(())
}

fn word(text: &str) -> Result<Option<String>> {
    let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    ensure!(is_word || text == "*", "'{text}' is not a letter followed by letters, digits and underscores");
    Ok(is_word.then(|| text.into()))
}

fn number(text: &str) -> Result<Option<usize>> {
    let number = text.parse::<u32>().ok().filter(|_| !text.starts_with('+'));
    ensure!(number.is_some() || text == "*", "'{text}' is not a number from 0 to {}", u32::MAX);
    Ok(number.map(|number| number as usize))
}

/// Also takes the short forms `CPU:0` and `/cpu:0`. The empty name matches every device.
impl FromStr for DeviceName {
    type Err = Error;

    fn from_str(text: &str) -> Result<DeviceName> {
        let mut name = DeviceName::default();
        match text.split('/').filter(|part| !part.is_empty()).try_for_each(|part| name.set(part)) {
            Ok(()) => Ok(name),
            Err(error) => Err(error.context(format_args!("'{text}' is not a device name"))),
        }
    }
}

impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.job.iter().try_for_each(|job| write!(f, "/job:{job}"))?;
        self.replica.iter().try_for_each(|replica| write!(f, "/replica:{replica}"))?;
        self.task.iter().try_for_each(|task| write!(f, "/task:{task}"))?;
        match (self.kind.as_deref(), self.index) {
            (None, None) => Ok(()),
            (Some(kind), None) => write!(f, "/device:{kind}:*"),
            (kind, Some(index)) => write!(f, "/device:{}:{index}", kind.unwrap_or("*")),
        }
    }
}

impl fmt::Debug for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
