"""Start the installed Firefox, which Playwright cannot drive, under Selenium."""

import shutil
import socket
from contextlib import contextmanager

from selenium import webdriver
from selenium.webdriver.firefox.service import Service


def programs():
    """The paths of Firefox and of geckodriver; None for one that is not on PATH."""
    return shutil.which("firefox-esr") or shutil.which("firefox"), shutil.which("geckodriver")


@contextmanager
def firefox():
    """All that leaves loopback goes to a proxy that refuses it: a port of ours on which nothing listens."""
    browser, driver = programs()
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        options = webdriver.FirefoxOptions()
        options.binary_location = browser
        for argument in ("--headless", "--width=1440", "--height=1200"):
            options.add_argument(argument)
        preferences = {
            "network.proxy.type": 1,
            "network.proxy.failover_direct": False,
            "network.proxy.allow_bypass": False,
            "network.dns.disablePrefetch": True,
            "network.trr.mode": 5,  # no DNS over HTTPS
        }
        for scheme in ("http", "ssl"):
            preferences[f"network.proxy.{scheme}"] = "127.0.0.1"
            preferences[f"network.proxy.{scheme}_port"] = dead.getsockname()[1]
        for name, value in preferences.items():
            options.set_preference(name, value)
        # With the driver's path given, Selenium downloads nothing and reports nothing.
        with webdriver.Firefox(options, Service(driver)) as launched:
            yield launched
