//! `relay SOCKET PORT` joins each connection on a Unix socket to that port on its own loopback.
//!
//! It owns the engine's network namespace, and is the only way into it.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::{fs, thread};

const USAGE: &str = "usage: relay SOCKET PORT";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let socket = arguments.next().ok_or(USAGE)?;
    let port: u16 = arguments.next().ok_or(USAGE)?.parse()?;

    let listener = UnixListener::bind(&socket)?;
    // The node may run as another user. The folder above the socket keeps everyone else out.
    fs::set_permissions(&socket, fs::Permissions::from_mode(0o666))?;

    loop {
        let (node, _) = listener.accept()?;
        thread::spawn(move || relay(&node, port));
    }
}

/// Carries one connection both ways. When either side stops sending, the other is shut down.
fn relay(node: &UnixStream, port: u16) -> io::Result<()> {
    let engine = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    engine.set_nodelay(true)?;
    thread::scope(|scope| {
        scope.spawn(|| {
            pump(node, &engine);
            engine.shutdown(Shutdown::Both)
        });
        pump(&engine, node);
        node.shutdown(Shutdown::Both)
    })
}

/// Copies until the end or an error.
///
/// `io::copy` may splice, and pages shared with the engine could change after they were timed.
fn pump(mut from: impl Read, mut to: impl Write) {
    let mut buffer = [0; 1 << 16];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        let written = to.write_all(&buffer[..length]);
        if written.is_err() {
            break;
        }
    }
}
