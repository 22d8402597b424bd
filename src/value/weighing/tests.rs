use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::*;

/// The estimate over what the allocator gave, with 16 bytes for each allocation's header and rounding.
fn ratio<V: Serialize + DeserializeOwned>(value: V) -> f64 {
    let mut bytes = Vec::new();
    ciborium::into_writer(&value, &mut bytes).unwrap();
    let mut copy: Option<Weighed<V>> = None;
    let held = allocation_counter::measure(|| {
        copy = Some(ciborium::de::from_reader_with_buffer(&*bytes, &mut vec![0; bytes.len()]).unwrap())
    });
    copy.unwrap().heap as f64 / (held.bytes_current + 16 * held.count_current) as f64
}

fn many<T, C: FromIterator<T>>(count: u32, item: impl Fn(u32) -> T) -> C {
    (0..count).map(item).collect()
}

#[derive(Default, Serialize, Deserialize)]
struct Line {
    id: u64,
    prices: [u64; 8],
    name: String,
    note: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Boxes {
    line: Option<Box<Line>>,
    count: Box<u64>,
}

#[derive(Serialize, Deserialize)]
enum Lopsided {
    Small,
    Large(Line),
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "kind")]
enum Tagged {
    Sale { id: u32, name: String },
    Other { payload: Value },
}

#[derive(Serialize, Deserialize)]
struct Flattened {
    id: u32,
    #[serde(flatten)]
    rest: HashMap<String, u32>,
}

fn line(id: u32) -> Line {
    Line { name: format!("Product {id}"), ..Line::default() }
}

#[test]
fn the_estimate_is_near_what_the_allocator_gives() {
    let name = |id| format!("name-{id}");
    let row = |id| json!({"id": id, "name": name(id), "tags": ["a", "b"], "price": {"cents": 5}});
    let boxes = |id| Boxes { line: (id % 2 == 0).then(|| Box::new(line(id))), count: Box::new(1) };
    let lopsided = |id| if id == 0 { Lopsided::Large(line(id)) } else { Lopsided::Small };
    let mut strays = Vec::new();
    for count in [1, 5, 12, 100, 20_000] {
        let plain = [
            ("text", ratio("x".repeat(count as usize))),
            ("numbers", ratio::<Vec<u64>>(many(count, u64::from))),
            ("pairs", ratio::<Vec<(u8, u32)>>(many(count, |id| (1, id)))),
            ("strings", ratio::<Vec<String>>(many(count, name))),
            ("structs", ratio::<Vec<Line>>(many(count, line))),
            ("boxes", ratio::<Vec<Boxes>>(many(count, boxes))),
            ("enums", ratio::<Vec<Lopsided>>(many(count, lopsided))),
            ("nones", ratio::<Vec<Option<Line>>>(many(count, |_| None))),
            ("hash map", ratio::<HashMap<String, Line>>(many(count, |id| (name(id), line(id))))),
            ("hash set", ratio::<HashSet<u32>>(many(count, |id| id))),
            ("b-tree map", ratio::<BTreeMap<u32, String>>(many(count, |id| (id, name(id))))),
            ("b-tree set", ratio::<BTreeSet<String>>(many(count, name))),
            ("json", ratio::<Value>(many(count, row))),
            ("json numbers", ratio::<Value>(many(count, |id| id))),
        ];
        // serde reads these through a buffer, which hides their types.
        let buffered = [
            ("tagged", ratio::<Vec<Tagged>>(many(count, |id| Tagged::Sale { id, name: name(id) }))),
            ("tagged json", ratio::<Vec<Tagged>>(many(count, |id| Tagged::Other { payload: row(id) }))),
            ("flattened", ratio(Flattened { id: 1, rest: many(count, |id| (name(id), id)) })),
        ];
        for (shapes, bounds) in [(&plain[..], 0.8..1.4), (&buffered[..], 0.8..1.7)] {
            strays.extend(shapes.iter().filter(|(_, ratio)| !bounds.contains(ratio)).map(|it| (count, *it)));
        }
    }
    assert_eq!(strays, []);
}
