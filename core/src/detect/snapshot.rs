//! A snapshot that is taken in slices, so that detection goes on meanwhile.
//!
//! It shows the moment at which it began. A service that is about to change is saved first, and one that is not yet
//! saved is not judged. Its series, which are most of it, are only shared then, and are written outside the lock.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::sync::Arc;

use rmp_serde::{decode, encode};
use serde::Serializer;

use super::{Detector, Memory, ServiceMemory};
use crate::signal::ServiceId;
use crate::system::{AllSeries, Series};

/// A slice ends with the service that takes it past this many bytes and series together.
const SLICE_SIZE: usize = 64 << 10;

struct SavedService {
    /// Its id and all but its series.
    encoded: Result<Vec<u8>, encode::Error>,
    series: Vec<(u64, Arc<Series>)>,
}

/// Some services, as they were when the snapshot began.
#[derive(Default)]
pub struct Slice {
    services: Vec<SavedService>,
    size: usize,
    pub is_last: bool,
}

impl Slice {
    /// Each service is two values: itself, and its series. Nil follows the last.
    pub fn write(self, mut out: impl Write) -> anyhow::Result<()> {
        for SavedService { encoded, series } in self.services {
            out.write_all(&encoded?)?;
            // Each is let go once it is written, so that its next change need not copy it.
            encode::Serializer::new(&mut out).with_struct_map().collect_map(series)?;
        }
        if self.is_last {
            encode::write(&mut out, &None::<()>)?;
        }
        Ok(())
    }
}

#[derive(Default)]
pub(super) struct Saving {
    unsaved: BTreeSet<ServiceId>,
    next: Slice,
}

impl Saving {
    pub fn awaits(&self, service: &ServiceId) -> bool {
        self.unsaved.contains(service)
    }

    pub fn is_under_way(&self) -> bool {
        !self.unsaved.is_empty()
    }

    fn save(&mut self, service: &ServiceId, memory: &mut Memory) {
        self.unsaved.remove(service);
        let Some(memory) = memory.services.get_mut(service) else { return };
        let all = memory.model.metrics.swap_series(AllSeries::default());
        let encoded = encode::to_vec_named(&Some((service, &*memory)));
        let series: Vec<_> = all.iter().map(|(id, series)| (*id, series.clone())).collect();
        memory.model.metrics.swap_series(all);
        self.next.size += encoded.as_ref().map_or(0, Vec::len) + series.len();
        self.next.services.push(SavedService { encoded, series });
    }

    /// Only services of one name are ever joined or split, so those are saved together.
    #[inline]
    pub fn before_a_change_to(&mut self, name: &str, memory: &mut Memory) {
        while self.is_under_way()
            && let Some(service) = self.unsaved.range(ServiceId::named(name)..).next()
            && service.name == name
        {
            self.save(&service.clone(), memory);
        }
    }
}

impl Detector {
    /// `head` gets the memory without its services, which follow in [`Detector::next_slice`].
    pub fn begin_snapshot<T>(&mut self, head: impl FnOnce(&Memory) -> T) -> T {
        let services = std::mem::take(&mut self.memory.services);
        let head = head(&self.memory);
        self.saving = Saving { unsaved: services.keys().cloned().collect(), ..Saving::default() };
        self.memory.services = services;
        head
    }

    pub fn next_slice(&mut self) -> Slice {
        let saving = &mut self.saving;
        while saving.next.size < SLICE_SIZE
            && let Some(service) = saving.unsaved.first().cloned()
        {
            saving.save(&service, &mut self.memory);
        }
        Slice { is_last: !saving.is_under_way(), ..std::mem::take(&mut saving.next) }
    }

    pub fn abandon_snapshot(&mut self) {
        self.saving = Saving::default();
    }
}

impl Memory {
    /// Reads the slices that follow the head. In format 2, a service's series are within it.
    pub fn read_slices(&mut self, mut slices: impl Read, has_series_apart: bool) -> Result<(), decode::Error> {
        while let Some((service, mut memory)) = decode::from_read::<_, Option<(ServiceId, ServiceMemory)>>(&mut slices)?
        {
            if has_series_apart {
                memory.model.metrics.swap_series(decode::from_read(&mut slices)?);
            }
            memory.model.metrics.share_keys(&mut self.keys);
            self.services.insert(service, memory);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::detect::tests::{Bench, at};
    use crate::signal::{Kind, Signal};

    #[test]
    fn a_snapshot_shows_its_first_moment_whatever_comes_while_it_is_taken() {
        let mut bench = Bench::with_rules(json!({}));
        let points = |second: i64| {
            (0..3000).map(move |number| Signal {
                time: at(second),
                service: format!("service-{}", number / 10),
                name: format!("level-{number}"),
                value: Some(second as f64),
                ..Signal::new(Kind::Metric, "test")
            })
        };
        bench.send_all(1, "", points(1));
        let head = bench.detector.begin_snapshot(|memory| rmp_serde::to_vec_named(memory).unwrap());
        let (first, mut slices) = (bench.detector.next_slice(), Vec::new());
        assert!(!first.is_last);
        // They change services of that slice, which is not yet written, and of later ones.
        bench.send_all(100, "", points(100).step_by(20));
        first.write(&mut slices).unwrap();
        loop {
            let slice = bench.detector.next_slice();
            let is_last = slice.is_last;
            slice.write(&mut slices).unwrap();
            if is_last {
                break;
            }
        }

        let mut memory: Memory = rmp_serde::from_slice(&head).unwrap();
        memory.read_slices(&slices[..], true).unwrap();
        let values: Vec<_> =
            memory.services.values().flat_map(|it| it.model.metrics.all()).map(|it| it.value()).collect();
        assert_eq!(values, [Some(1.0); 3000]);
        assert!(memory.read_slices(&slices[..slices.len() - 1], true).is_err());
    }
}
