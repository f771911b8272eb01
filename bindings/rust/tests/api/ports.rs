//! Ports and published names.

use std::thread;
use std::time::Duration;

use rmpi::ErrorKind::{self, InvalidArgument, NotFound};
use rmpi::{Comm, Port, PortName, Result, Session};

use crate::assert_fails;
use crate::jobs::{self, enter_folder};

/// Waits until some job has published the service.
fn await_name(service: &str) -> Result<PortName> {
    loop {
        match PortName::lookup(service) {
            Err(error) if error.kind() == NotFound => thread::sleep(Duration::from_millis(20)),
            found => return found,
        }
    }
}

/// The server stays until the first client has exited, which that can do only if it is disconnected.
#[test]
fn a_server_meets_one_job_after_another() -> Result<()> {
    const TEST: &str = "ports::a_server_meets_one_job_after_another";
    let Some(role) = jobs::role() else {
        let folder = jobs::folder();
        thread::scope(|threads| {
            threads.spawn(|| jobs::run(TEST, ("server", 2), folder.path()).unwrap());
            jobs::run(TEST, ("client", 2), folder.path()).unwrap();
            jobs::run_alone(TEST, "client with a session", folder.path());
        });
        return Ok(());
    };
    let world = match role.ends_with("session") {
        true => Comm::from_group(&Session::open()?.group(Session::WORLD)?, "client")?,
        false => rmpi::init()?.world(),
    };
    let mut port = (role == "server" && world.rank() == 1).then(Port::open).transpose()?;
    port.iter_mut().try_for_each(|port| port.publish("echo"))?;
    for size in if role == "server" { vec![2, 1] } else { vec![2] } {
        let inter = match role == "server" {
            true => world.accept(port.as_ref(), 1)?,
            false => {
                world.connect((world.rank() == 0).then(|| await_name("echo")).transpose()?.as_ref(), 0)?
            }
        };
        assert_eq!(inter.all_gather(world.rank())?, Vec::from_iter(0..size));
        let all = inter.merge(role == "server")?;
        let mut counter = all.window(1, 0_usize)?;
        counter.fence(|epoch| epoch.accumulate(&[1], 0, 0, rmpi::op::Sum))?;
        assert_eq!(counter.local(|mine| mine[0])?, if all.rank() == 0 { all.size() } else { 0 });
        counter.free()?;
        all.disconnect()?;
        inter.disconnect()?;
    }
    Ok(())
}

#[rmpi::test(ranks = 2)]
fn a_name_can_be_printed_and_parsed(world: &Comm) -> Result<()> {
    let (_folder, me) = (enter_folder(), rmpi::comm_self()?);
    let inter = if world.rank() == 0 {
        let port = Port::open()?;
        let text = port.name().to_string();
        assert!(!format!("{port:?}").contains(&text[5..20]));
        assert_fails(text[1..].parse::<PortName>(), InvalidArgument, "the name is not one");
        world.send_serde(&format!("\u{feff}{text}\r\n\r\n"), 1, 0)?;
        me.accept(&port, 0)?
    } else {
        me.connect_timeout(&world.recv_serde::<String>(0, 0)?.parse::<PortName>()?, 0, Duration::MAX)?
    };
    assert_eq!(inter.all_gather(world.rank())?, [1 - world.rank()]);
    inter.disconnect()
}

#[rmpi::test(ranks = 2)]
fn a_port_that_is_missing_idle_or_closed_fails_every_rank(world: &Comm) -> Result<()> {
    let (_folder, port) = (enter_folder(), Port::open()?);
    let name = port.name().clone();
    assert_fails(world.accept(None, 0), InvalidArgument, "None as the port");
    assert_fails(world.connect(None, 1), InvalidArgument, "None as the port");
    assert_fails(world.accept(&port, 2), InvalidArgument, "the root is 2");
    for timeout in [Duration::ZERO, Duration::from_millis(50)] {
        assert_eq!(world.connect_timeout(&name, 0, timeout).unwrap_err().kind(), ErrorKind::Port);
    }
    drop(port);
    assert_fails(world.connect(&name, 0), ErrorKind::Port, "is closed");
    Ok(())
}

#[rmpi::test(ranks = 1)]
fn a_name_lasts_until_it_is_withdrawn_or_its_port_is_dropped(_: &Comm) -> Result<()> {
    let (_folder, mut port, mut other) = (enter_folder(), Port::open()?, Port::open()?);
    ["sea", "../ice"].into_iter().try_for_each(|service| port.publish(service))?;
    assert_fails(other.publish("sea"), InvalidArgument, "has published \"sea\" already");
    assert_fails(other.unpublish("sea"), InvalidArgument, "has not published");
    assert_eq!(&PortName::lookup("sea")?, port.name());
    port.unpublish("sea")?;
    other.publish("sea")?;
    assert_eq!(&PortName::lookup("../ice")?, port.name());
    drop(port);
    assert_fails(PortName::lookup("../ice"), NotFound, "nobody has published");
    assert_eq!(&PortName::lookup("sea")?, other.name());
    Ok(())
}
