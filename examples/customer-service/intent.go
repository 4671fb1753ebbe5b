package main

import (
	"regexp"
	"strings"
)

// intent is what the stand-in takes a message to ask for.
type intent int

const (
	unclear intent = iota
	thanks
	track
	refund
	email
	complain
	help
	sum
)

var (
	bareOrder = regexp.MustCompile(`^(?:it'?s |it is |是)?#?\s*(a?\d+)[.。!]?$`)
	pronoun   = regexp.MustCompile(`\b(?:it|that|this)\b|它|这个|那个|这单|该订单`)
	searchFor = regexp.MustCompile(`^(?:please |请|帮我)*(?:search\b(?: the help| help)?(?: for| about)?|搜索|搜一下)(.*)`)
	sumText   = regexp.MustCompile(`(?:[\d.]*[a-z]+)?(?:[-(][-(\s]*)?\.?\d[\d.,()\s]*[-+*/^×÷−x%][-+*/^×÷−x%\d.,()\s]*[\d)]`)

	operators = strings.NewReplacer("multiplied by", "*", "divided by", "/", "times", "*", "plus", "+", "minus", "-",
		"to the power of", "^", "% of", "/100 *", "乘以", "*", "除以", "/", "乘", "*", "加上", "+", "加", "+", "减去", "-", "减", "-")

	refundWord = regexp.MustCompile(`refund|money back|\breturn|退款|退钱|退货|退掉|退了`)
	// Talk of a refund that does not ask for a whole one, or for a stated amount.
	aboutRefunds = regexp.MustCompile(`(?:^|[,.!?] )(?:is|was|has|have you|did|does|do i|do you|where|when|why|how|what)\b` +
		`|\b(?:status|policy|refunded|whether|if i|half|partial|thanks? (?:you )?for|refund receipt)\b|\b(?:e-?mail|receipt) (?:\w+ ){0,4}(?:the|my) refund|%` +
		`|进度|状态|政策|怎么|如何|多久|了吗|了没|是否|如果|一半|部分|退款收据`)
	emailWord  = regexp.MustCompile(`^\s*e-?mail\b|(?:please|you|then|also) e-?mail\b|\be-?mail (?:me|the|a|my)\b|\ban e-?mail|receipt|发.*邮件|收据`)
	complaint  = regexp.MustCompile(`complain|broken|damaged|faulty|ticket|wrong item|投诉|坏了|损坏|工单`)
	trackWord  = regexp.MustCompile(`\b(?:where|track|status|my order|package|parcel)|到哪|在哪|物流|订单`)
	helpWord   = regexp.MustCompile(`\b(?:ship|deliver|warrant|guarantee|pay|invoice|hours|open|policy|exchange)|运费|配送|发货|保修|支付|付款|发票|营业|政策|换货`)
	thanksWord = regexp.MustCompile(`\b(?:thanks?|thx|cheers)\b|谢`)
)

func intentOf(text string) intent {
	text = plain(text)
	hasOrder := len(ordersIn(text)) > 0
	switch {
	case searchFor.MatchString(text):
		return help
	case asks(text, refundWord) && !aboutRefunds.MatchString(text):
		return refund
	case asks(text, emailWord):
		return email
	case complaint.MatchString(text) || wantsPerson(text):
		return complain
	case hasOrder:
		return track
	case sumIn(text) != "":
		return sum
	case thanksWord.MatchString(text):
		return thanks
	case trackWord.MatchString(text):
		return track
	case helpWord.MatchString(text) || refundWord.MatchString(text):
		return help
	}
	return unclear
}

func sumIn(text string) string {
	return strings.TrimSpace(sumText.FindString(operators.Replace(strings.ReplaceAll(plain(text), "$", ""))))
}
