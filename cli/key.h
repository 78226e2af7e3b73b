/* Keys, and the hashes by which a policy knows them. */
#pragma once

struct key_text {
	char text[80];
};

struct key_text key_generate(void);
struct key_text key_hash(const char *key);
