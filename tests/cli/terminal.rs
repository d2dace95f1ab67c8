//! A program on a pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command};
use std::sync::mpsc::{Receiver, channel};
use std::thread;

use nix::pty::{Winsize, openpty};
use ochre_testkit::{PATIENCE, wait_until};

pub(crate) struct Terminal {
    child: Child,
    keyboard: File,
    screen: Receiver<Vec<u8>>,
    unread: String,
}

impl Terminal {
    pub(crate) fn open(mut command: Command) -> Self {
        let pty = openpty(&Winsize { ws_row: 50, ws_col: 200, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
        let end = || pty.slave.try_clone().unwrap();
        let child = command.env("TERM", "xterm").stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();
        let (keyboard, (sender, screen)) = (File::from(pty.master), channel());
        let (mut output, mut piece) = (keyboard.try_clone().unwrap(), [0; 4096]);
        thread::spawn(move || {
            while let Ok(len @ 1..) = output.read(&mut piece)
                && sender.send(piece[..len].to_vec()).is_ok()
            {}
        });
        Self { child, keyboard, screen, unread: String::new() }
    }

    pub(crate) fn press(&mut self, keys: &str) -> &mut Self {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Waits for `text`, and gives what came before it.
    #[track_caller]
    pub(crate) fn see(&mut self, text: &str) -> String {
        loop {
            if let Some((before, after)) = self.unread.clone().split_once(text) {
                self.unread = after.into();
                return before.into();
            }
            let Ok(piece) = self.screen.recv_timeout(PATIENCE) else { panic!("no {text:?} in {:?}", self.unread) };
            self.unread += &String::from_utf8_lossy(&piece);
        }
    }

    /// Types a line, and waits for its reply and then for the next prompt to end so.
    #[track_caller]
    pub(crate) fn enter(&mut self, line: &str, reply: &str, prompt: &str) {
        self.press(line).press("\r").see(reply);
        self.see(prompt);
    }

    pub(crate) fn status(&mut self) -> Option<i32> {
        wait_until(|| self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap().code()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
