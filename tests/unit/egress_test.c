/* The rules on where a job may connect, as pure functions. Nothing here opens a socket. */
#include <stdio.h>

#include "broker/policy/check.h"
#include "broker/policy/policy.h"
#include "runner/net/heads.h"
#include "tests/unit/unit.h"

static bool is_special(const char *text)
{
	struct ip ip;

	ck_assert_msg(ip_parse(text, &ip), "%s", text);
	return ip_is_special(&ip);
}

START_TEST(special_addresses_are_known_in_every_form)
{
	static const char *const special[] = {
		"0.0.0.0",
		"0.255.255.255",
		"10.0.0.0",
		"10.255.255.255",
		"100.64.0.0",
		"100.100.100.200",
		"100.127.255.255",
		"127.0.0.1",
		"127.255.255.255",
		"168.63.129.16",
		"169.254.169.254",
		"172.16.0.0",
		"172.31.255.255",
		"192.0.0.192",
		"192.0.2.1",
		"192.88.99.1",
		"192.168.1.1",
		"198.18.0.0",
		"198.19.255.255",
		"198.51.100.1",
		"203.0.113.1",
		"224.0.0.1",
		"240.0.0.1",
		"255.255.255.255",
		"::",
		"::1",
		"::127.0.0.1",
		"::8.8.8.8",
		"::ffff:127.0.0.1",
		"::ffff:a9fe:a9fe",
		"::ffff:0:10.0.0.1",
		"64:ff9b::10.0.0.1",
		"64:ff9b:1::8.8.8.8",
		"100::1",
		"2001::1",
		"2001:1ff::1",
		"2001:db8::1",
		"2002:7f00:1::",
		"3fff::1",
		"fc00::1",
		"fd00:ec2::254",
		"fe80::1",
		"fec0::1",
		"ff02::1",
	};
	static const char *const public[] = {
		"1.0.0.0",        "9.255.255.255",    "11.0.0.0",    "100.63.255.255",
		"100.128.0.0",    "126.255.255.255",  "128.0.0.0",   "169.253.255.255",
		"169.255.0.0",    "172.15.255.255",   "172.32.0.0",  "192.167.255.255",
		"192.169.0.0",    "198.17.255.255",   "198.20.0.0",  "223.255.255.255",
		"::ffff:8.8.8.8", "64:ff9b::8.8.8.8", "2001:200::1", "2001:db9::1",
		"2606:4700::1",
	};

	for (size_t i = 0; i < COUNT(special); i++)
		ck_assert_msg(is_special(special[i]), "%s", special[i]);
	for (size_t i = 0; i < COUNT(public); i++)
		ck_assert_msg(!is_special(public[i]), "%s", public[i]);
}
END_TEST

static struct policy *parse_rules(const char *rules)
{
	char yaml[1024];
	struct error err;

	snprintf(yaml, sizeof(yaml), "{version: 1, profiles: {a: {backend: local, egress: [%s]}}}",
		 rules);
	return policy_parse(slice_of(yaml), "p", &err);
}

/* `resolved` is NULL for a literal. */
static bool allows(const char *rules, const char *host, uint64_t port, const char *resolved,
		   bool is_ours)
{
	struct destination wanted;
	struct policy *policy = parse_rules(rules);
	struct error err;

	ck_assert_msg(policy, "%s", rules);
	ck_assert_msg(destination_parse(host, port, &wanted, &err) == 0, "%s", host);

	struct ip ip = wanted.ip;

	ck_assert(resolved ? ip_parse(resolved, &ip) : wanted.is_literal);

	bool is_allowed = egress_allows(&policy->profiles->egress, &wanted, &ip, is_ours);

	policy_release(policy);
	return is_allowed;
}

START_TEST(a_rule_allows_what_it_says_and_no_more)
{
	static const struct {
		const char *rules, *host, *resolved;
		uint64_t port;
		bool is_allowed, is_ours;
	} cases[] = {
		{ "'a.org:443'", "A.ORG.", "8.8.8.8", 443, true },
		{ "'a.org:443'", "a.org", "8.8.8.8", 80, false },
		{ "'a.org:443'", "b.a.org", "8.8.8.8", 443, false },
		{ "'a.org:443'", "8.8.8.8", NULL, 443, false },
		{ "a.org", "a.org", "8.8.8.8", 80, true },
		{ "a.org", "a.org", "8.8.8.8", 22, false },
		{ "'a.org:20-22'", "a.org", "8.8.8.8", 22, true },
		{ "'*.a.org:*'", "c.b.a.org", "8.8.8.8", 9, true },
		{ "'*.a.org:*'", "a.org", "8.8.8.8", 9, false },
		{ "'*.a.org:*'", "evila.org", "8.8.8.8", 9, false },
		{ "'*.a.org:*'", "b.a.org.evil", "8.8.8.8", 9, false },
		{ "a.org", "a.org", "10.0.0.1", 80, false },
		{ "a.org, 10.0.0.0/8", "a.org", "10.0.0.1", 80, true },
		{ "a.org, '10.0.0.0/8:443'", "a.org", "10.0.0.1", 80, false },
		{ "a.org, 10.0.0.0/8", "b.org", "10.0.0.1", 80, false },
		{ "public", "any.org", "2606:4700::1", 22, true },
		{ "public", "8.8.8.8", NULL, 22, true },
		{ "'public:443'", "8.8.8.8", NULL, 22, false },
		{ "public", "any.org", "::ffff:169.254.169.254", 80, false },
		{ "public", "::ffff:7f00:1", NULL, 80, false },
		{ "127.0.0.2", "::ffff:127.0.0.2", NULL, 80, true },
		{ "127.0.0.2", "127.0.0.3", NULL, 80, false },
		{ "'[fc00::/7]:80'", "fd00::1", NULL, 80, true },
		{ "'[fe80::/10]:80'", "fe80::1", NULL, 80, true },
		/* A range that merely has special addresses in it does not list them. */
		{ "0.0.0.0/0", "8.8.8.8", NULL, 80, true },
		{ "0.0.0.0/0", "169.254.169.254", NULL, 80, false },
		{ "169.0.0.0/8", "169.254.169.254", NULL, 80, false },
		{ "'[::/0]'", "::1", NULL, 80, false },
		{ "'[::/0]'", "8.8.8.8", NULL, 80, false },
		{ "'[::/64]'", "127.0.0.1", NULL, 80, false },
		/* Nor is this host's own public address anyone's. */
		{ "public", "8.8.8.8", NULL, 80, false, true },
		{ "8.0.0.0/8", "8.8.8.8", NULL, 80, false, true },
		{ "8.8.8.8", "8.8.8.8", NULL, 80, true, true },
	};

	for (size_t i = 0; i < COUNT(cases); i++)
		ck_assert_msg(allows(cases[i].rules, cases[i].host, cases[i].port,
				     cases[i].resolved, cases[i].is_ours) == cases[i].is_allowed,
			      "case %zu: %s for %s", i, cases[i].rules, cases[i].host);
}
END_TEST

START_TEST(what_is_neither_a_name_nor_an_address_is_refused)
{
	static const char *const hosts[] = { "",      ".",           "2130706433",   "0x7f.1",
					     "127.1", "0177.0.0.1",  "a..b",         "a.org..",
					     "a b",   "a\r\nb",      "fe80::1%eth0", "-a",
					     "a/b",   "\xc3\xa9.org" };
	static const char *const rules[] = { "'*'",          "'a.*'",   "'*.*.a'", "'a:0'",
					     "'a:65536'",    "'a:9-8'", "'a:'",    "10.0.0.1/8",
					     "10.0.0.0/33",  "'::1'",   "'[::1'",  "'[::1]x'",
					     "'*.10.0.0.1'", "''" };
	struct destination wanted;
	struct error err;

	for (size_t i = 0; i < COUNT(hosts); i++)
		ck_assert_msg(destination_parse(hosts[i], 80, &wanted, &err) < 0, "%s", hosts[i]);
	for (size_t i = 0; i < COUNT(rules); i++)
		ck_assert_msg(!parse_rules(rules[i]), "%s", rules[i]);
}
END_TEST

START_TEST(a_plain_request_is_rewritten_for_its_host)
{
	static const char sent[] =
		"POST http://me:pw@a.org:81?q HTTP/1.1\r\nHost: a.org\r\nproxy-authorization: "
		"x\r\nConnection: keep-alive\r\n\r\nbody";
	static const char passed[] =
		"POST /?q HTTP/1.1\r\nHost: a.org\r\nConnection: close\r\n\r\nbody";
	AUTO_BUFFER struct buffer bytes = { 0 };
	struct proxy_request request;
	struct error err;

	buffer_append(&bytes, sent, 40);
	ck_assert_int_eq(request_parse(&bytes, &request, &err), 0);
	buffer_append(&bytes, sent + 40, sizeof(sent) - 40);
	ck_assert_int_eq(request_parse(&bytes, &request, &err), 1);
	ck_assert_str_eq((const char *)buffer_bytes(&bytes), passed);
	ck_assert(streq(request.host, "a.org") && request.port == 81 && !request.is_connect);
}
END_TEST

SUITE(special_addresses_are_known_in_every_form, a_rule_allows_what_it_says_and_no_more,
      what_is_neither_a_name_nor_an_address_is_refused, a_plain_request_is_rewritten_for_its_host)
