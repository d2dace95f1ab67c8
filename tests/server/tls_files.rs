//! Certificates and keys as people make them, with `openssl`: each works, or the message says why not.

use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

use ochre_testkit::{Certificate, Peer, Server, free_port, workspace_root};
use tempfile::TempDir;

use crate::start_up::refusal;
use crate::tls::cli_pings;
use crate::{Connection, ochre};

/// A folder in which the manual's recipe has run.
struct Folder {
    redis: Peer,
    folder: TempDir,
    port: u16,
}

impl Folder {
    fn new() -> Option<Self> {
        let folder = Self { redis: Peer::Redis.require()?, folder: TempDir::new().unwrap(), port: free_port() };
        let manual = fs::read_to_string(workspace_root().join("docs/tls.md")).unwrap();
        folder.run(manual.split("```").nth(1).unwrap().strip_prefix("sh").unwrap());
        Some(folder)
    }

    #[track_caller]
    fn run(&self, script: &str) {
        let path = format!("{}:{}", self.redis.openssl().parent().unwrap().display(), env::var("PATH").unwrap());
        let mut shell = Command::new("sh");
        let output = shell
            .args(["-ec", script])
            .env("PATH", path)
            .current_dir(&self.folder)
            .stdin(Stdio::null())
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    fn args(&self, more: &str) -> Vec<String> {
        let files = "--tls-cert-file server.crt --tls-key-file server.key --tls-ca-cert-file ca.crt";
        let words = format!("--tls-port {} {files} {more}", self.port);
        let dir = ["--dir", self.folder.path().to_str().unwrap()];
        dir.into_iter().chain(words.split_whitespace()).map(|word| word.replace("''", "")).collect()
    }

    fn start(&self, more: &str) -> Server {
        ochre().args(self.args(more)).start()
    }

    /// Whether redis-cli gets in with `NAME.crt` and `NAME.key`.
    fn admits(&self, name: &str, authority: &str) -> bool {
        let path = |name: &str| self.folder.path().join(Path::new(name));
        let own = Certificate { file: path(&format!("{name}.crt")), key_file: path(&format!("{name}.key")) };
        cli_pings(self.redis, self.port, &path(authority), Some(&own))
    }
}

#[test]
fn keys_and_certificates_load_in_every_usual_form() {
    let Some(folder) = Folder::new() else { return };
    folder.run(
        r"openssl req -x509 -CA ca.crt -CAkey ca.key -newkey rsa:2048 -noenc -keyout rsa.key -out rsa.crt -subj /CN=a
        openssl req -x509 -CA ca.crt -CAkey ca.key -newkey ed25519 -noenc -keyout ed.key -out ed.crt -subj /CN=a
        openssl pkey -in rsa.key -traditional -out pkcs1.key
        (openssl ecparam -name prime256v1; openssl ec -in server.key) > sec1.key
        openssl pkey -in server.key -aes256 -passout pass:secret -out aes.key
        openssl pkey -in server.key -des3 -passout pass:secret -out des.key
        (printf '\357\273\277'; sed 's/$/\r/' server.crt; printf '\357\273\277'; sed 's/^/  /' server.key) > saved.pem
        (openssl x509 -text -in server.crt | head -c -1; cat ca.crt) > chain.crt
        mkdir trusted; cp ca.crt trusted; openssl rehash trusted",
    );
    for args in [
        "",
        "--tls-cert-file rsa.crt --tls-key-file pkcs1.key",
        "--tls-cert-file ed.crt --tls-key-file ed.key",
        "--tls-key-file sec1.key",
        "--tls-key-file aes.key --tls-key-file-pass secret",
        "--tls-key-file des.key --tls-key-file-pass secret",
        "--tls-cert-file saved.pem --tls-key-file saved.pem",
        "--tls-cert-file chain.crt",
        "--tls-ca-cert-file '' --tls-ca-cert-dir trusted",
    ] {
        let _server = folder.start(args);
        assert!(folder.admits("client", "ca.crt"), "{args}");
    }
}

#[test]
fn certificates_of_version_1_and_self_signed_ones_are_judged_as_by_openssl() {
    let Some(folder) = Folder::new() else { return };
    folder.run(
        r"ec='-newkey ec -pkeyopt ec_paramgen_curve:P-256'
        old() {
            name=$1 issuer=$2; shift 2
            openssl req -x509v1 -config /dev/null -CA $issuer.crt -CAkey $issuer.key -noenc -keyout $name.key \
                -out $name.crt -subj /O=Test/CN=$name $@
            openssl x509 -text -in $name.crt | grep 'Version: 1'
        }
        root() { openssl req -x509 $2 -noenc -keyout $1.key -out $1.crt -subj /CN=root; }
        root root '-newkey rsa:2048'; root impostor '-newkey rsa:2048'; root lone '-newkey ed25519'
        old rsa root -newkey rsa:2048; old ec ca $ec; old forged impostor $ec; old grandchild client $ec
        old expired root $ec -not_before 20000101000000Z -not_after 20010101000000Z
        openssl req -x509 -config /dev/null -addext subjectKeyIdentifier=hash $ec -noenc -keyout plain.key \
            -out plain.crt -subj /CN=plain
        old usurper plain $ec
        cat root.crt ca.crt lone.crt plain.crt client.crt > trusted.crt",
    );
    let server = folder.start("--tls-cert-file rsa.crt --tls-key-file rsa.key --tls-ca-cert-file trusted.crt");
    for protocol in ["TLSv1.2", "TLSv1.3"] {
        server.client().ok(&format!("CONFIG SET tls-protocols {protocol}"));
        let names = ["rsa", "ec", "lone", "plain", "usurper", "forged", "grandchild", "expired", "impostor"];
        let admitted = Vec::from_iter(names.into_iter().filter(|name| folder.admits(name, "root.crt")));
        assert_eq!(admitted, ["rsa", "ec", "lone", "plain"], "{protocol}");
    }
}

#[test]
fn a_start_that_fails_names_the_parameter_and_the_cause() {
    let Some(folder) = Folder::new() else { return };
    folder.run(
        "openssl pkey -in server.key -aes256 -passout pass:secret -out aes.key
        openssl ec -in server.key -aes256 -passout pass:secret -out old.key
        openssl genrsa -out short.key 1024
        openssl x509 -in server.crt -outform der -out server.der
        head -n 3 server.crt > cut.crt",
    );
    for (args, cause) in [
        ("--tls-cert-file ''", "tls-cert-file is not set"),
        ("--tls-cert-file nothing", "tls-cert-file \"nothing\": No such file"),
        ("--tls-cert-file server.der", "no certificate in PEM form"),
        ("--tls-cert-file cut.crt", "ends before its END line"),
        ("--tls-cert-file .", "not a regular file"),
        ("--tls-key-file server.crt", "no private key in PEM form"),
        ("--tls-key-file client.key", "tls-key-file \"client.key\": it does not match the first certificate"),
        ("--tls-key-file short.key", "not RSA of 2048 to 4096 bits"),
        ("--tls-key-file aes.key", "no password is set"),
        ("--tls-key-file aes.key --tls-key-file-pass guess", "the password is wrong"),
        ("--tls-key-file old.key --tls-key-file-pass secret", "convert it with 'openssl pkcs8 -topk8'"),
        ("--tls-client-cert-file client.crt", "tls-client-key-file is not set"),
        ("--tls-ca-cert-file ''", "neither tls-ca-cert-file nor tls-ca-cert-dir is set"),
        ("--tls-ca-cert-file '' --tls-ca-cert-dir .", "'openssl rehash'"),
        ("--tls-protocols SSLv3", "tls-protocols: \"SSLv3\" is neither"),
        ("--tls-ciphers AES256-SHA", "tls-ciphers: it allows none of ECDHE-"),
        ("--tls-ciphers DEFAULT@SECLEVEL=4", "is not supported"),
        ("--tls-ciphersuites TLS_AES_128_CCM_SHA256", "tls-ciphersuites: it allows none of TLS_"),
    ] {
        let message = refusal(&Vec::from_iter(folder.args(args).iter().map(String::as_str)));
        assert!(message.contains(cause), "{args}: {message}");
    }
}
