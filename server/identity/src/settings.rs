//! The `[oidc]` and `[signals]` tables of the configuration.

use reqwest::{Method, Url};
use serde::{Deserialize, Serialize};
use std::{net::IpAddr, path::PathBuf};

type Problems = Vec<(String, String)>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Oidc {
    pub issuer: String,
    pub audience: String,
    /// Found by discovery if unset.
    pub jwks_uri: Option<String>,
    /// The cookie in which a proxied request carries its token.
    pub cookie: Option<String>,
    pub second_factor_acr: Vec<String>,
    /// A claim with a list of roles; a dot steps into an object.
    pub roles_claim: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Signals {
    pub receivers: Vec<Receiver>,
    pub calls: Vec<Call>,
}

/// A Shared Signals receiver that takes pushes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Receiver {
    pub name: String,
    pub url: String,
    pub audience: String,
    /// Holds the whole value of the `Authorization` header.
    pub authorization_file: Option<PathBuf>,
}

/// A webhook, or a provider's call that ends a session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Call {
    pub name: String,
    /// May hold `{session}` and `{user}`.
    pub url: String,
    #[serde(default = "post")]
    pub method: String,
    /// The directives to call for.
    pub on: Option<Vec<String>>,
    pub secret_file: Option<PathBuf>,
    pub authorization_file: Option<PathBuf>,
    pub oauth: Option<OAuth>,
}

/// The client-credentials grant.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OAuth {
    pub token_url: String,
    pub client_id: String,
    pub client_secret_file: PathBuf,
    pub scope: Option<String>,
}

fn post() -> String {
    "POST".into()
}

impl Oidc {
    /// Each fault, as a key and what is wrong with it.
    pub fn problems(&self, plaintext: bool) -> Problems {
        let urls = [("issuer", Some(&self.issuer)), ("jwks_uri", self.jwks_uri.as_ref())];
        let urls = urls
            .into_iter()
            .filter_map(|(key, url)| Some((key.to_owned(), url_fault(url?, plaintext)?)));
        let is_word = |acr: &String| {
            !acr.is_empty()
                && acr.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"\\".contains(&byte))
        };
        let usable =
            !self.second_factor_acr.is_empty() && self.second_factor_acr.iter().all(is_word);
        let fault = "must list one value or more, without spaces, quotes or backslashes";
        urls.chain((!usable).then(|| ("second_factor_acr".into(), fault.into()))).collect()
    }
}

impl Signals {
    /// Each fault, as the path of its key and what is wrong there.
    pub fn problems(&self, plaintext: bool) -> Problems {
        let (mut problems, mut names) = (Vec::new(), Vec::new());
        let mut check = |place: String, name: &String, faults: Vec<(&str, Option<String>)>| {
            let repeated =
                names.contains(name).then(|| "is another receiver's or call's name too".to_owned());
            names.push(name.clone());
            let faults = faults.into_iter().chain([("name", repeated)]);
            problems
                .extend(faults.filter_map(|(key, fault)| Some((format!("{place}.{key}"), fault?))));
        };
        for (index, receiver) in self.receivers.iter().enumerate() {
            check(
                format!("receivers[{index}]"),
                &receiver.name,
                vec![("url", url_fault(&receiver.url, plaintext))],
            );
        }
        for (index, call) in self.calls.iter().enumerate() {
            check(format!("calls[{index}]"), &call.name, call.faults(plaintext));
        }
        problems
    }
}

impl Call {
    /// A call that ends sessions must not do so for a mere challenge, unless it is told to.
    pub(crate) fn is_on(&self, directive: &str) -> bool {
        match &self.on {
            Some(on) => on.iter().any(|wanted| wanted == directive),
            None => {
                directive == "terminate"
                    || (directive == "challenge" && self.method() != Some(Method::DELETE))
            }
        }
    }

    pub(crate) fn method(&self) -> Option<Method> {
        [Method::POST, Method::PUT, Method::PATCH, Method::DELETE, Method::GET]
            .into_iter()
            .find(|method| method.as_str().eq_ignore_ascii_case(&self.method))
    }

    fn faults(&self, plaintext: bool) -> Vec<(&'static str, Option<String>)> {
        let filled = |text: &str| self.url.replace("{session}", text).replace("{user}", text);
        let origin = |text| Url::parse(&filled(text)).ok().map(|url| url.origin());
        let misplaced = origin("a") != origin("b") || filled("a").contains(['{', '}']);
        let misplaced = misplaced
            .then(|| "may hold only {session} and {user}, and only after the host".to_owned());
        let unknown = self
            .on
            .iter()
            .flatten()
            .find(|on| !["allow", "challenge", "terminate"].contains(&on.as_str()));
        let both = self.oauth.is_some() && self.authorization_file.is_some();
        vec![
            ("url", misplaced.or_else(|| url_fault(&filled("a"), plaintext))),
            (
                "method",
                self.method().is_none().then(|| "must be POST, PUT, PATCH, DELETE or GET".into()),
            ),
            ("on", unknown.map(|on| format!("{on:?} is not allow, challenge or terminate"))),
            ("oauth", both.then(|| "cannot be set together with authorization_file".into())),
            (
                "oauth.token_url",
                self.oauth.as_ref().and_then(|oauth| url_fault(&oauth.token_url, plaintext)),
            ),
        ]
    }
}

pub(crate) fn url_fault(url: &str, plaintext: bool) -> Option<String> {
    let url = match Url::parse(url) {
        Ok(url) => url,
        Err(error) => return Some(format!("is not a URL: {error}")),
    };
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let loopback = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    let safe = url.scheme() == "https" || (url.scheme() == "http" && (loopback || plaintext));
    (!safe).then(|| {
        "must be https, or http to a loopback address, unless danger_allow_plaintext is set".into()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(url: &str, method: &str) -> Call {
        serde_json::from_value(serde_json::json!({ "name": "c", "url": url, "method": method }))
            .unwrap()
    }

    #[test]
    fn users_text_cannot_choose_the_host_and_plain_http_stays_on_loopback() {
        let faulty = |url| {
            !Signals { calls: vec![call(url, "post")], receivers: vec![] }
                .problems(false)
                .is_empty()
        };
        assert!(
            !faulty("https://idp.example/sessions/{session}?user={user}")
                && !faulty("http://[::1]:1/x")
        );
        assert!(
            faulty("https://{user}.example/")
                && faulty("https://idp.example/{sid}")
                && faulty("http://idp.example/")
        );
    }

    #[test]
    fn a_delete_is_for_terminations_only_by_default() {
        let (delete, post) =
            (call("https://idp.example", "delete"), call("https://idp.example", "POST"));
        assert!(delete.is_on("terminate") && !delete.is_on("challenge"));
        assert!(post.is_on("challenge") && !post.is_on("allow"));
    }
}
