//! Each source of credentials, and their renewal. An empty variable counts as unset.

use std::fs;
use std::io::ErrorKind;

use bricklog::mirror::Destination;
use jiff::{SignedDuration, Timestamp};

use super::server::{Reply, Request, Server};
use super::{claimed, make, open};

fn write(name: &str, text: &str) {
    fs::create_dir_all(".aws").and_then(|()| fs::write(format!(".aws/{name}"), text)).unwrap();
}

fn stored_keys(profile: &str, id: &str) -> String {
    format!("[{profile}]\naws_access_key_id = {id}\naws_secret_access_key = hush\n")
}

/// As a container's and an instance's service give them.
fn role_keys(id: &str, minutes_left: i64) -> Reply {
    let expiry = Timestamp::now() + SignedDuration::from_mins(minutes_left);
    let keys = serde_json::json!({
        "Code": "Success", "AccessKeyId": id, "SecretAccessKey": "hush", "Token": "hush-token",
        "Expiration": format!("{expiry:.0}"),
    });
    Reply::new(200, keys.to_string())
}

fn last_request(server: &Server) -> Request {
    server.state().requests.last().unwrap().clone()
}

/// Whose key a new destination signs with.
fn signer(server: &Server) -> String {
    open().unwrap().tenancy().unwrap();
    last_request(server).signer().unwrap().into()
}

fn refusal() -> String {
    open().err().unwrap().to_string()
}

#[test]
fn keys_in_the_environment_turn_the_profile_off() {
    let server = server_or_return!("AWS_PROFILE" = "other", "AWS_SESSION_TOKEN" = "");
    write("config", &(stored_keys("profile other", "from-profile") + "region = eu-west-1\n"));
    assert_eq!(signer(&server), "from-environment");
    assert!(last_request(&server).query["X-Amz-Credential"].contains("/us-east-1/"));

    server.fail("GetObject", 1, Reply::error(400, "ExpiredToken"));
    let error = open().unwrap().tenancy().unwrap_err().to_string();
    assert!(error.contains("(ExpiredToken); check AWS_ACCESS_KEY_ID"), "{error}");
}

#[test]
fn half_a_key_is_refused() {
    let _server = server_or_return!("AWS_ACCESS_KEY_ID" = "");
    write("credentials", &stored_keys("default", "from-profile"));
    assert!(refusal().contains("set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"));
}

#[test]
fn a_broken_profile_does_not_lead_on_to_the_instances_role() {
    let server = server_or_return!(
        "AWS_ACCESS_KEY_ID" = "",
        "AWS_SECRET_ACCESS_KEY" = "",
        "AWS_EC2_METADATA_DISABLED" = "",
        "AWS_CONFIG_FILE" = ".aws/named",
    );
    assert!(refusal().contains(".aws/named: No such file"));
    write("named", "");
    write("credentials", &stored_keys("default", "id").replace("secret", "sekret"));
    assert!(refusal().contains("needs both"));
    fs::remove_file(".aws/credentials").and_then(|()| fs::create_dir(".aws/credentials")).unwrap();
    assert!(refusal().contains("credentials: Is a directory"));
    assert!(server.state().requests.is_empty());
}

#[test]
fn the_instance_is_not_asked_if_that_is_turned_off() {
    let server = server_or_return!("AWS_ACCESS_KEY_ID" = "", "AWS_SECRET_ACCESS_KEY" = "");
    assert!(refusal().contains("no credentials: set AWS_ACCESS_KEY_ID"));
    assert!(server.state().requests.is_empty());
}

#[test]
fn a_profile_gives_keys_a_region_and_a_server_and_is_read_again_after_a_refusal() {
    let server = server_or_return!(
        "AWS_ACCESS_KEY_ID" = "",
        "AWS_SECRET_ACCESS_KEY" = "",
        "AWS_PROFILE" = "backup",
        "AWS_ENDPOINT_URL" = "",
        // Were the profile's server ignored, the requests would still stay on the loopback.
        "ALL_PROXY" = "@",
        "NO_PROXY" = "127.0.0.1",
    );
    assert!(refusal().contains("AWS_PROFILE=backup: no such profile"));
    let url = std::env::var("ALL_PROXY").unwrap();
    write("credentials", &stored_keys("backup", "first"));
    write("config", "[profile backup]\nservices = mine\n");
    assert!(refusal().contains("set AWS_ENDPOINT_URL_S3"));
    write("config", &format!("[profile backup]\nregion = eu-west-1\nendpoint_url = {url}\n"));
    let to = claimed();
    let scope = last_request(&server).query["X-Amz-Credential"].clone();
    assert!(scope.starts_with("first/") && scope.contains("/eu-west-1/"));

    write("credentials", &stored_keys("backup", "second"));
    server.hook(|it, _| (it.signer() == Some("first")).then(|| Reply::error(400, "ExpiredToken")));
    make(&to, "file").unwrap();
}

#[test]
fn a_profiles_program_gives_keys_and_its_output_is_never_shown() {
    let server = server_or_return!("AWS_ACCESS_KEY_ID" = "", "AWS_SECRET_ACCESS_KEY" = "");
    write("config", "[default]\ncredential_process = /bin/sh .aws/program\n");
    let keys = r#"{"Version": 1, "AccessKeyId": "from-program", "SecretAccessKey": "hush"}"#;
    write("program", &format!("echo '{keys}'"));
    assert_eq!(signer(&server), "from-program");
    for (program, cause) in [("echo '\"hush\"'", "failed to parse"), ("echo hush >&2; exit 3", "3")]
    {
        write("program", program);
        let error = refusal();
        assert!(error.contains(cause) && !error.contains("hush"), "{error}");
    }
}

#[test]
fn a_web_identity_is_exchanged_for_keys() {
    let server = server_or_return!(
        "AWS_ACCESS_KEY_ID" = "",
        "AWS_SECRET_ACCESS_KEY" = "",
        "AWS_ROLE_ARN" = "arn:aws:iam::123456789012:role/mirror",
        "AWS_WEB_IDENTITY_TOKEN_FILE" = ".aws/token",
    );
    server.hook(exchange_token);
    write("credentials", &stored_keys("default", "another-identity"));
    assert!(refusal().contains(".aws/token: No such file"));
    write("token", "hush-stale");
    let error = refusal();
    assert!(error.contains("InvalidIdentityToken") && !error.contains("hush"), "{error}");
    write("token", "hush-valid");
    assert_eq!(signer(&server), "from-sts");
}

#[test]
fn a_profile_can_name_a_web_identity() {
    let server = server_or_return!("AWS_ACCESS_KEY_ID" = "", "AWS_SECRET_ACCESS_KEY" = "");
    server.hook(exchange_token);
    let role = "role_arn = arn:aws:iam::123456789012:role/mirror";
    write("config", &format!("[default]\n{role}\nweb_identity_token_file = .aws/token\n"));
    write("token", "hush-valid");
    assert_eq!(signer(&server), "from-sts");
}

fn exchange_token(request: &Request, _: &mut super::bucket::Bucket) -> Option<Reply> {
    const KEYS: &str = "<Response><AssumeRoleWithWebIdentityResult><Credentials>\
        <AccessKeyId>from-sts</AccessKeyId><SecretAccessKey>hush</SecretAccessKey>\
        <SessionToken>hush</SessionToken><Expiration>2999-01-01T00:00:00Z</Expiration>\
        </Credentials></AssumeRoleWithWebIdentityResult></Response>";
    const REFUSAL: &str = "<Response><Error><Code>InvalidIdentityToken</Code>\
        <Message>hush-stale</Message></Error></Response>";
    let is_valid = String::from_utf8_lossy(&request.body).contains("WebIdentityToken=hush-valid");
    let reply = if is_valid { Reply::new(200, KEYS) } else { Reply::new(400, REFUSAL) };
    (request.key == "/").then_some(reply)
}

#[test]
fn a_containers_keys_are_renewed_before_they_expire() {
    let server = server_or_return!(
        "AWS_ACCESS_KEY_ID" = "",
        "AWS_SECRET_ACCESS_KEY" = "",
        "AWS_CONTAINER_CREDENTIALS_FULL_URI" = "@/keys",
        "AWS_CONTAINER_AUTHORIZATION_TOKEN" = "hush-pass",
    );
    let give = |reply: Reply| {
        server.hook(move |request, _| {
            let is_let_in =
                request.headers.get("authorization").is_some_and(|it| it == "hush-pass");
            (request.key == "/keys" && is_let_in).then(|| reply.clone())
        })
    };
    // While the service is down, a worker starts paused.
    give(Reply::new(503, ""));
    assert_eq!(open().unwrap().tenancy().unwrap_err().kind(), ErrorKind::NotConnected);

    give(role_keys("expiring", 1));
    let (renewed, unrenewed) = (open().unwrap(), open().unwrap());
    give(role_keys("fresh", 60));
    renewed.tenancy().unwrap();
    assert_eq!(last_request(&server).signer(), Some("fresh"));
    assert_eq!(last_request(&server).query["X-Amz-Security-Token"], "hush-token");
    assert_eq!(server.state().requests.iter().filter(|it| it.key == "/keys").count(), 1);

    give(Reply::new(503, ""));
    unrenewed.tenancy().unwrap();
    assert_eq!(last_request(&server).signer(), Some("expiring"));
}

#[test]
fn an_instances_keys_come_past_any_proxy_and_are_renewed_after_a_refusal() {
    // The service is the test's own server, as AWS_EC2_METADATA_SERVICE_ENDPOINT says.
    let server = server_or_return!(
        "AWS_ACCESS_KEY_ID" = "",
        "AWS_SECRET_ACCESS_KEY" = "",
        "AWS_EC2_METADATA_DISABLED" = "",
        "AWS_ENDPOINT_URL" = "http://localhost:{port}",
        "ALL_PROXY" = "@",
        "NO_PROXY" = "localhost",
    );
    let give = |id: &'static str| {
        server.hook(move |request, _| match request.key.as_str() {
            _ if request.method == "CONNECT" => Some(Reply::new(403, "")),
            "/latest/api/token" => Some(Reply::new(200, "pass")),
            "/latest/meta-data/iam/security-credentials/" => Some(Reply::new(200, "role")),
            "/latest/meta-data/iam/security-credentials/role" => Some(role_keys(id, 60)),
            _ => (request.signer() != Some(id)).then(|| Reply::error(400, "TokenRefreshRequired")),
        })
    };
    give("first");
    let to = claimed();
    give("second");
    make(&to, "file").unwrap();

    // A mistake in a profile does not make the worker take the instance's identity.
    write("config", "[default]\ncredential_process = /nowhere\n");
    assert!(refusal().contains("/nowhere: No such file"));
}
