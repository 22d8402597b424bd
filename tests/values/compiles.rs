//! Programs that must compile where their future has to be `Send`: under `tokio::spawn`, and as axum handlers.

use std::borrow::Cow;

use axum::Router;
use axum::extract::State;
use tower::{BoxError, ServiceExt};
use tower_stampede::{Cache, LoadError, ValueCache};

type Names = ValueCache<String, String>;

async fn boxed(name: &str) -> Result<Option<String>, BoxError> {
    if name == "bad" { Err("no such shop".into()) } else { Ok(Some(name.to_uppercase())) }
}

async fn handler(State(names): State<Names>) -> Result<String, LoadError<BoxError>> {
    let loaded = names.get_or_load("a", || boxed("a")).await?;
    let run = names.get_or_run("b", boxed("b")).await?;
    let prefix = String::from("shop ");
    let listed = names
        .get_many(["c".to_owned()], async move |ids: Vec<String>| {
            Ok::<_, BoxError>(ids.into_iter().map(move |id| (id.clone(), format!("{prefix}{id}"))))
        })
        .await?;
    Ok(format!("{loaded:?} {run:?} {listed:?}"))
}

async fn failing(State(names): State<Names>) -> Result<(), LoadError<BoxError>> {
    names.get_or_load("bad", || boxed("bad")).await.map(drop)
}

#[tokio::test]
async fn a_handler_may_load_with_a_boxed_error_and_return_it() {
    let routes =
        Router::new().route("/", axum::routing::get(handler)).route("/bad", axum::routing::get(failing));
    let app = routes.with_state(Names::new(&Cache::in_memory(), "name"));
    for (path, status, body) in [("/", 200, r#"Some("A") Some("B") [Some("shop c")]"#), ("/bad", 500, "")] {
        let request = http::Request::get(path).body(String::new()).unwrap();
        let response = app.clone().oneshot(request).await.unwrap();
        assert_eq!(response.status(), status);
        assert_eq!(axum::body::to_bytes(response.into_body(), 99).await.unwrap(), body);
    }
}

#[tokio::test]
async fn keys_values_and_errors_may_have_lifetimes() {
    let cache = Cache::in_memory();
    let texts = ValueCache::<&'static str, Cow<'static, str>>::new(&cache, "text");
    let task = tokio::spawn(async move {
        let found = || async { Ok::<_, &'static str>(Some(Cow::Borrowed("one"))) };
        texts.get_or_load(&"a", found).await.unwrap();
        texts.get_or_run(&"b", found()).await.unwrap();
        texts.put(&"c", Cow::Borrowed("one")).await.unwrap();
        assert!(texts.warm(["d"], 1, move |_| found()).await[0].is_cached());
        texts.purge(&"a").await.unwrap();
        cache.writing([texts.purge_for(&"z")]).await.done().await.unwrap();
        let failed = |_| async { Err::<Vec<_>, BoxError>("down".into()) };
        assert!(texts.get_many(["a"], failed).await.is_err());
        let each = texts.get_each(["a", "b", "c", "d"], failed).await;
        (each.iter().map(Result::is_ok).collect::<Vec<_>>(), texts.get(&"b").await)
    });
    let (loaded, read) = task.await.unwrap();
    assert_eq!((loaded, read.as_deref()), (vec![false, true, true, true], Some(&Cow::Borrowed("one"))));
}
