//! What profilers and `tracing` are told.

#[cfg(target_os = "linux")]
#[test]
fn perf_gets_one_line_for_each_kernel() {
    let jit = redpoll::Jit::new_with(&redpoll::Settings::new().perf_map(true)).unwrap();
    jit.kernel("t = x + 1\n\ty = t * t").unwrap().eval(1.0).unwrap();
    let path = format!("/tmp/perf-{}.map", std::process::id());
    let map = std::fs::read_to_string(&path).unwrap();
    std::fs::remove_file(path).unwrap();
    let [address, len, name] = Vec::from_iter(map.lines().last().unwrap().splitn(3, ' '))[..]
    else {
        panic!("{map}")
    };
    assert_eq!(name, "redpoll: t = x + 1 y = t * t");
    let hex = |text| usize::from_str_radix(text, 16).unwrap();
    let mappings = std::fs::read_to_string("/proc/self/maps").unwrap();
    let holds_code = |line: &&str| {
        let (start, end) = line.split(' ').next().unwrap().split_once('-').unwrap();
        let [start, end] = [start, end].map(|own| usize::from_str_radix(own, 16).unwrap());
        start <= hex(address) && hex(address) + hex(len) <= end
    };
    assert_eq!(mappings.lines().find(holds_code).unwrap().split(' ').nth(1), Some("r-xp"));
}

#[cfg(feature = "tracing")]
#[test]
fn spans_name_their_kernels() {
    use std::fmt::Debug;
    use std::sync::{Arc, Mutex};

    use tracing::span::{Attributes, Id, Record};

    struct Spans(Mutex<Vec<String>>);

    impl tracing::Subscriber for Spans {
        fn enabled(&self, _: &tracing::Metadata<'_>) -> bool {
            true
        }

        fn new_span(&self, span: &Attributes<'_>) -> Id {
            let mut line = span.metadata().name().to_string();
            span.record(&mut |_: &tracing::field::Field, value: &dyn Debug| {
                line += &format!(", {value:?}")
            });
            self.0.lock().unwrap().push(line);
            Id::from_u64(1)
        }

        fn record(&self, _: &Id, _: &Record<'_>) {}
        fn record_follows_from(&self, _: &Id, _: &Id) {}
        fn event(&self, _: &tracing::Event<'_>) {}
        fn enter(&self, _: &Id) {}
        fn exit(&self, _: &Id) {}
    }

    let (jit, spans) = (redpoll::Jit::new().unwrap(), Arc::new(Spans(Mutex::default())));
    // With a second subscriber, a thread that has none cannot switch a span off for all.
    let _other = tracing::Dispatch::new(Spans(Mutex::default()));
    tracing::subscriber::with_default(spans.clone(), || {
        jit.define("fn f(x) = x").unwrap();
        for _ in 0..2 {
            jit.kernel("f(x)").unwrap().eval(1.0).unwrap();
        }
        jit.redefine("fn f(x) = -x").unwrap();
        jit.refresh();
    });
    assert_eq!(
        *spans.0.lock().unwrap(),
        ["compile, f(x), f64", "hit, f(x), f64", "invalidate, f(x), `f` was redefined"]
    );
}
