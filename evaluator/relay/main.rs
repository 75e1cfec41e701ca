//! `relay SOCKET PORT` joins each connection on a Unix socket to that port on its own loopback.
//!
//! It owns the engine's network namespace, and is the only way into it.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::{fs, thread};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let (socket, port) = arguments
        .next()
        .zip(arguments.next())
        .ok_or("usage: relay SOCKET PORT")?;
    let port = port.parse()?;
    let listener = UnixListener::bind(&socket)?;
    // The node may run as another user. The folder above the socket keeps everyone else out.
    fs::set_permissions(&socket, fs::Permissions::from_mode(0o666))?;
    loop {
        let (node, _) = listener.accept()?;
        thread::spawn(move || join(&node, port));
    }
}

fn join(node: &UnixStream, port: u16) -> io::Result<()> {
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

/// Not `io::copy`, which may splice: pages shared with the engine could change after they were timed.
fn pump(mut from: impl Read, mut to: impl Write) {
    let mut buffer = [0; 1 << 16];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        if to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
}
